// Random attention, which the other random ops would hardly ever form.
#pragma once

#include "Sketch.h"

namespace fusec::fuzz {

/// Adds an attention, with its inputs and masks.
void addAttention(Sketch &graph);

} // namespace fusec::fuzz
