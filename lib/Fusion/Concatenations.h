// Lets the producers of a concatenation write into its slices.
#pragma once

#include "fusec/Fusion/Nest.h"

namespace fusec {

/// Where a concatenation would copy what a reduction, product or scan has just stored, its nest
/// becomes one for each piece. Fusion can then merge each piece with its producer.
void splitConcatenations(NestProgram &program);

} // namespace fusec
