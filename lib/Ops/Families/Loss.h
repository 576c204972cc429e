// How a loss function merges the losses of its samples.
#pragma once

#include "fusec/Ops/Trace.h"

namespace fusec {

enum class Reduction : uint8_t { None, Mean, Sum };

inline Reduction reductionOf(Trace &trace, int64_t code) {
  if (code < 0 || code > 2)
    trace.fail("reduction", fmt::format("expected 0 (none), 1 (mean) or 2 (sum), not {}", code));
  return Reduction(code);
}

} // namespace fusec
