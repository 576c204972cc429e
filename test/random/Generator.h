// Random valid graphs.
#pragma once

#include "Case.h"

namespace fusec::fuzz {

/// A case whose result is fully specified: no racing writes, and no choice by a rounded value.
Lines generate(uint64_t seed);

} // namespace fusec::fuzz
