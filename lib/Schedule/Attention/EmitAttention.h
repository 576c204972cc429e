// The kernel for attention.
#pragma once

#include "Attention.h"

namespace fusec {

/// Keys or values in global memory, in aligned rows that are contiguous along the head.
struct HeadRows {
  int tensor = 0;
  Expr start; ///< Of a row, in the axes of the attention's nest.
};

/// A block takes some queries of one head, and walks over their keys a tile at a time.
struct AttentionTiling {
  int warps = 4;
  int queriesPerWarp = 16;
  int keysPerTile = 64;
  int minBlocksPerSm = 1;

  int queries() const { return warps * queriesPerWarp; }
  Expr blocks(const Attention &attention) const {
    const int axis = attention.queryAxis();
    return attention.nest.size(only(axis) - 1) * ceilDiv(attention.nest.extents[axis], queries());
  }
};

void emitAttention(KernelBuilder &b, Buffers &buffers, const Attention &attention,
                   const AttentionTiling &tiling, const HeadRows &keys, const HeadRows &values);

} // namespace fusec
