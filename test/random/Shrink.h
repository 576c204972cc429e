// Makes a failing case small.
#pragma once

#include "Case.h"

namespace fusec::fuzz {

/// Applies, until none is left, each simplification after which the case `stillFails`.
Lines shrink(Lines lines, const std::function<bool(const Lines &)> &stillFails);

} // namespace fusec::fuzz
