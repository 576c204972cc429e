// Masks that gather a number for each score, as a relative position bias does.
#pragma once

#include "Rewrites.h"

namespace fusec {

/// The attention with the results of those gathers stored first, in tables of up to `mostBytes`
/// each. Nothing, unless the hints show that several heads or sequences would each repeat them.
std::optional<AttentionChain> withStoredLookups(const Attention &attention, int64_t mostBytes,
                                                Buffers &buffers);

} // namespace fusec
