// What the random ops share with others that draw.
#pragma once

#include "fusec/Ops/Trace.h"

namespace fusec {

/// Random i64 words.
Val randomLongs(Trace &trace, const Shape &shape);
/// The check waits for the device if `p` does.
void expectProbability(const Val &p);

} // namespace fusec
