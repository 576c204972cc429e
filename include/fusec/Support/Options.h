// The flags that change generated code.
#pragma once

#include "fusec/Support/DType.h"

namespace fusec {

enum class IndexErrors : uint8_t { Trap, Flag, Ignore };

struct Options {
  std::optional<DType> autocast;
  bool emulatePrecisionCasts = false;
  bool fastMath = false;
  bool tf32 = false;
  bool deterministic = false;
  bool dependentLaunch = true; ///< Whether a kernel may start while the one before it drains.
  IndexErrors indexErrors = IndexErrors::Trap;
  bool usesLibraries = true;
  int fewRows = 8; ///< A matrix product with no more rows or columns than this is generated.
  int64_t slabBytes = 128 << 20; ///< The most of an op's patches or scores to hold at a time.
};

} // namespace fusec
