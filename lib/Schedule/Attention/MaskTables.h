// Masks and biases that have a number for each score, stored as an attention reads them fastest.
#pragma once

#include "Rewrites.h"

namespace fusec {

/// The attention with those numbers stored first, in tables of up to `mostBytes` each. Nothing,
/// unless the hints show that enough heads or sequences read them.
std::optional<AttentionChain> withMaskTables(const Attention &attention, int64_t mostBytes,
                                             Buffers &buffers);

} // namespace fusec
