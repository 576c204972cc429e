// Brings the tiles of an operand to shared memory by TMA.
#pragma once

#include "Points.h"
#include "WindowCopier.h"

namespace fusec {

/// For tiles of `rows`, which `parts` blocks each load a part of.
bool canFetch(const Matmul &matmul, const Operand &operand, int rows, int parts);

/// Rows past the operand's end are left as they were, and reach only results that nobody wants.
/// TMA would take five times as long to fill one with zeros as to load it.
class OperandFetcher {
public:
  /// The blocks of a cluster that need the same tile. Each sends all of them some of its lines.
  struct Sharers {
    int count = 1;
    Expr own; ///< This block's number among them.
    Expr firstRank;
    int rankStep = 1;
  };

  OperandFetcher(const MatmulContext &context, const Operand &operand, int rows, Sharers sharers);

  void prefetchMaps() const;
  void moveTo(const Expr &batch, const Expr &firstRow);
  /// What a block receives in each step of that tile.
  Expr bytes() const;
  void fetch(const OperandTile &tile, const Expr &k, Reg mbarrier) const;

private:
  void send(const Expr &condition, instr::TensorCopy copy, Reg mbarrier) const;
  void fetchWindows(const OperandTile &tile, const Expr &k, Reg mbarrier) const;

  const MatmulContext &context;
  const Operand &operand;
  int rows;
  Sharers sharers;
  Expr allRows;
  std::optional<WindowCopier> windows; ///< Either this...
  std::optional<TensorCopier> whole;   ///< ...or this.
  std::optional<TensorCopier> edge;    ///< For the last box, if that can be shorter.
  bool clips = true;                   ///< Whether rows past the end are left out.
  Expr batch, row;
  Coordinates others;
  std::vector<Reg> corner; ///< Of the window of this block's first row, if rows are pixels.
};

} // namespace fusec
