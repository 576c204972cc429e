// Which nests can run at the same time, in one launch.
#pragma once

#include "Emit/Buffers.h"

namespace fusec {

/// The nests by launch, in an order in which those can run. Those that share one are all pointwise,
/// or all reduce their only axis in one pass.
std::vector<std::vector<int>> groupIntoLaunches(std::span<const Nest> nests,
                                                const Buffers &buffers);

} // namespace fusec
