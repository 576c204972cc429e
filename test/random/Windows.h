// Random convolutions and pools, with which a random graph can start.
#pragma once

#include "Sketch.h"

namespace fusec::fuzz {

/// Adds the inputs and statements of one or two, and perhaps a concatenation of their results.
void addWindows(Sketch &graph);

} // namespace fusec::fuzz
