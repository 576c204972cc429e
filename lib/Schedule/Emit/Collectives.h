// Combining values across the threads of a team.
#pragma once

#include "Fold.h"
#include "Tile.h"

namespace fusec {

/// One reduction's tuples, for each of a thread's rows.
struct Partials {
  Folder folder;
  std::vector<Tuple> rows;
};

/// Tells the cluster that this block runs. Gives the mbarriers for each of `count` calls below.
std::vector<Expr> startCluster(KernelBuilder &b, int count);

/// Leaves every member of the team with the same totals. The reductions share their barriers.
void allReduce(KernelBuilder &b, const Team &team, std::span<Partials> reductions,
               const Expr &mbarriers);

/// A row's part in a tile of a scan.
struct ScanRow {
  std::vector<Tuple> elements; ///< Runs of `lanes`; a run of each member comes before the next.
  Tuple carry;                 ///< The total of all earlier tiles, or empty.
};

/// Turns the elements into their inclusive prefixes, and moves the carries past the tile.
void scanTile(KernelBuilder &b, const Team &team, const Folder &folder, int lanes,
              std::span<ScanRow> rows);

} // namespace fusec
