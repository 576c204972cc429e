// One step along K of a warp's share of a tile.
#pragma once

#include "../Emit/Carried.h"
#include "Fragments.h"
#include "Points.h"

namespace fusec {

class WarpProducts {
public:
  /// `row` and `column` are the warp's first in the tiles, and `sums` are as in a `WarpTile`.
  WarpProducts(const MatmulContext &context, Expr row, Expr column,
               const std::vector<std::vector<int>> &sums);

  using Tiles = std::span<const FactorTile>;

  /// Fragments are loaded one instruction ahead of their products, also from one step to the next.
  void loadFirstFragments(Tiles tiles);
  /// Calls `afterReads` when it is done with `tiles`, and before it reads `next`.
  void onTensorCores(Tiles tiles, Tiles next, const std::function<void()> &afterReads);
  /// On tensor cores too, where each lane has the rights at its own run of K.
  void withDecodedRights(const FactorTile &lefts, Points &codes);
  void onCudaCores(Tiles tiles);

  /// Long sums on the CUDA cores are taken in short runs, which round less than one chain does.
  void beginRuns();
  void endRunAfter(const Expr &step);
  /// Leaves the totals in the sums.
  void endRuns();

private:
  /// Four fragments for each strip, and then two for each group of columns.
  Tuple loadSlice(Tiles tiles, int k);
  void multiplySlice(const Tuple &fragments);

  const MatmulContext &context;
  KernelBuilder &b;
  Expr row, column;
  const std::vector<std::vector<int>> &sums;
  DType type;
  int groups; ///< Of eight columns, in each product.
  std::optional<Carried> firstSlice;
  std::map<int, int> totals; ///< For each sum's variable, that of its earlier runs.
};

} // namespace fusec
