// The tiles of a product, and the order in which clusters take them.
#pragma once

#include "MatmulTiling.h"

namespace fusec {

/// Where a block works.
struct TilePlace {
  Expr batch;
  Expr row, column; ///< The tile's first.
  Expr columnTile;
  Expr split;
};

/// Whether the matrices of the batch share cache lines, as a convolution's groups and phases do.
bool shouldInterleaveBatch(const Matmul &matmul, const std::vector<NestTensor> &tensors);

/// An item is the tiles of one cluster, for one part of K.
struct TileOrder {
  TileOrder(const MatmulSizes &sizes, const MatmulTiling &tiling, const Expr &multiprocessors);

  /// Warpgroup kernels are persistent: their clusters take item after item. Others take one.
  Expr clusters() const { return isPersistent ? min(items, slots) : items; }
  TilePlace place(KernelBuilder &b, const Expr &item, const Expr &rank) const;

  MatmulTiling tiling;
  bool isPersistent;
  Expr batches, rowTiles, columnTiles; ///< Counted in clusters.
  Expr slots;                          ///< The clusters that run at a time.
  Expr splits;
  Expr allSteps; ///< Along K.
  Expr steps;    ///< In each part of K. The last may have fewer, but has some.
  Expr items;
};

} // namespace fusec
