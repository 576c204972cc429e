// The passes from a primitive graph to fused loop nests.
#pragma once

#include "fusec/Fusion/Nest.h"
#include "fusec/Support/Options.h"

namespace fusec {

/// One nest for each result, reduction and costly shared value, with all else inlined into it.
NestProgram lowerToNests(const Graph &graph, const Options &options);

/// Merges nests wherever a schedule accepts the result and it is estimated to be faster, then
/// orders them so that each tensor is read before it is overwritten, copying where no order can.
void fuse(NestProgram &program, const Options &options);

} // namespace fusec
