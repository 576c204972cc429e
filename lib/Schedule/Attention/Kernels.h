// The kernels of the attention template.
#pragma once

#include "Context.h"
#include "ItemOrder.h"

namespace fusec {

/// For `Engine::Warpgroups`. TMA must be able to tile all factors.
void emitWarpgroupKernel(const AttentionContext &context, const ItemOrder &order);
void emitWarpgroupGradient(const AttentionContext &context, const ItemOrder &order);
/// For each thread of so many warpgroups that multiply.
constexpr int consumerRegisters(int groups) { return groups < 3 ? 232 : 160; }

/// For `Engine::Warps`, and any factors.
void emitWarpKernel(const AttentionContext &context, const ItemOrder &order);

} // namespace fusec
