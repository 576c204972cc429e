// The order in which blocks take an attention's items.
#pragma once

#include "AttentionTiling.h"

#include "../Emit/KernelBuilder.h"

namespace fusec {

struct AttentionItem {
  Expr batch, part;
  Expr row; ///< The first.
};

struct ItemOrder {
  ItemOrder(const Attention &attention, const AttentionTiling &tiling);

  AttentionItem item(KernelBuilder &b, const Expr &number) const;
  /// Those of warpgroups stay, and take an item in each round.
  Expr blocks() const { return tiling.engine == Engine::Warpgroups ? min(items, slots) : items; }

  const AttentionTiling &tiling;
  const bool isUneven;  ///< Some queries may see more keys than others.
  const bool isFalling; ///< If so, it is the earlier ones.
  Expr batches, tiles;
  Expr slots;     ///< The blocks that the GPU holds at once.
  Expr parts = 1; ///< Of the keys.
  Expr items;
};

} // namespace fusec
