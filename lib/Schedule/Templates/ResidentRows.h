// The shape of blocks that stay resident and walk over rows, with totals for each column.
#pragma once

#include "RowShape.h"

namespace fusec {

/// More scalars to a thread leave no registers for the next row's.
constexpr int mostPrefetchedScalars = 12;

/// Longer rows take a cluster.
int64_t longestInOneBlock(const NestLayout &layout);
/// A tile of rows, for one block or cluster.
Tiling residentTiling(const NestLayout &layout, const RowClass &rows);
/// How many such tiles the GPU holds at a time.
Expr residentTiles(const Tiling &tiling);
/// The tiles in a grid must be a multiple of this.
int tileStep(const Tiling &tiling);

} // namespace fusec
