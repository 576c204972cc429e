// Loads that run across the rows of a reduction, as in `softmax(x + y.T, -1)`.
#pragma once

#include "../Emit/Buffers.h"
#include "NestLayout.h"

namespace fusec {

/// Makes `layout` read transposed copies in place of such loads, and gives the nests that copy.
std::vector<Nest> transposeCrosswiseLoads(NestLayout &layout, Buffers &buffers);

} // namespace fusec
