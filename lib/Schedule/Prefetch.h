// Lets kernels ask for their weights while the kernel before them still runs.
#pragma once

#include "Emit/Buffers.h"

#include "fusec/Schedule/Schedule.h"

namespace fusec {

/// A launch whose TMA copies are mostly of weights starts by prefetching up to `mostBytes` of them
/// into L2. Any other loads its first weights into registers. One that ends a small split, as in
/// decoding's attention, prefetches for a product that follows. With 0, none of this happens.
void prefetchWeights(Schedule &schedule, const NestProgram &program, const Buffers &buffers,
                     int64_t mostBytes);

} // namespace fusec
