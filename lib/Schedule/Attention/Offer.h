// The variants of an attention.
#pragma once

#include "Attention.h"

namespace fusec {

/// `summarized` is the same attention with a summary of its mask, or else equal to it.
Steps planAttention(const Attention &attention, const Attention &summarized, Planner &planner);

} // namespace fusec
