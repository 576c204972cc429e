// Making updates in place safe.
#pragma once

#include "fusec/Fusion/Nest.h"

namespace fusec {

/// Orders the nests so that every reader of a tensor runs before the nest that overwrites it. Where
/// none can, the new version gets memory of its own, with the copies that this takes.
void orderOverwrites(NestProgram &program);

} // namespace fusec
