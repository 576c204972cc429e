// The two kernels of the product template.
#pragma once

#include "Points.h"
#include "TileOrder.h"

namespace fusec {

/// For `Engine::Warpgroups`. TMA must be able to tile each operand, and the rights must be alike.
void emitWarpgroupKernel(const MatmulContext &context, const TileOrder &order);

/// For the other engines, and any operands.
void emitWarpKernel(const MatmulContext &context, const TileOrder &order);

/// Whether the tensor cores' sums are so coarse that each step's are added to f32 totals.
inline bool promotesSums(std::span<const Operand> operands) {
  return findMmaType(operands[0].type)->sumPrecision < std::numeric_limits<float>::digits;
}

} // namespace fusec
