// What the emulator does in place of a call of cuBLASLt.
#pragma once

#include "fusec/Kernel/PlanWalker.h"

#include <cstddef>

namespace fusec::emulator {

/// Sums in f64. `buffers` has the memory of each of the plan's, and no matrix may leave its own.
void multiply(const ResolvedProduct &product, std::span<const std::span<std::byte>> buffers);

} // namespace fusec::emulator
