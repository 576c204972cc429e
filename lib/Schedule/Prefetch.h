// Lets kernels ask for their weights while the kernel before them still runs.
#pragma once

#include "Emit/Buffers.h"

#include "fusec/Schedule/Schedule.h"

namespace fusec {

/// A launch whose TMA copies are mostly of weights starts by prefetching up to `mostBytes` of them
/// into L2. Any other loads its first weights into registers. With 0, neither does.
void prefetchWeights(Schedule &schedule, const NestProgram &program, const Buffers &buffers,
                     int64_t mostBytes);

} // namespace fusec
