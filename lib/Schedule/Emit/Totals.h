// One thread's running results of a nest's reductions and scans: a tuple for each of its rows.
#pragma once

#include "Evaluator.h"

namespace fusec {

class Totals {
public:
  Totals(KernelBuilder &b, const Nest &nest, const Tiling &tiling, const Tile &tile,
         Evaluator &values)
      : b(b), nest(nest), tiling(tiling), tile(tile), values(values) {}

  Folder folderOf(int number) const { return {b, nest, number}; }
  std::vector<Point> rowsOf(int number) const;
  /// Adds the tile's points to each row's total.
  std::vector<Tuple> absorb(int number, std::vector<Tuple> totals = {});

  /// The rest are for totals that variables carry around a loop.
  void startCarrying(int number);
  bool isCarried(int number) const { return variables.contains(number); }
  std::vector<Tuple> read(int number);
  void write(int number, const std::vector<Tuple> &rows);
  void carry(int number);
  /// The totals after the loop.
  std::vector<Tuple> finish(int number);

private:
  bool hasRisingIndices(const NestOp &op, Point row);

  KernelBuilder &b;
  const Nest &nest;
  const Tiling &tiling;
  const Tile &tile;
  Evaluator &values;
  std::map<int, std::vector<std::vector<int>>> variables; ///< By op, row and place in the tuple.
  std::map<int, std::vector<int>> roundings; ///< What compensated sums have lost, by op and row.
};

} // namespace fusec
