// What the random ops share with others that draw.
#pragma once

#include "fusec/Ops/Trace.h"

namespace fusec {

/// Random i64 words.
Val randomLongs(Trace &trace, const Shape &shape);
/// Checks on the device if `p` is not known at compile time.
void expectProbability(const Val &p);

} // namespace fusec
