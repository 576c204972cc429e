// Random matrix products, with which a random graph can start.
#pragma once

#include "Sketch.h"

namespace fusec::fuzz {

/// Adds the inputs and statements of one, and often some that its epilogue can take.
void addProduct(Sketch &graph);

} // namespace fusec::fuzz
