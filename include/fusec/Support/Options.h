// The flags that change generated code.
#pragma once

#include "fusec/Support/DType.h"

#include <string>

namespace fusec {

enum class IndexErrors : uint8_t { Trap, Flag, Ignore };

/// Where cuBLASLt multiplies large matrices of floats.
enum class Libraries : uint8_t { Never, WithoutWarpgroups, Always };

struct Options {
  std::optional<DType> autocast;
  bool emulatePrecisionCasts = false;
  bool fastMath = false;
  bool tf32 = false;
  bool deterministic = false;
  bool dependentLaunch = true; ///< Whether a kernel may start while the one before it drains.
  bool mergesNests = true;     ///< Off only to measure what merging gains.
  IndexErrors indexErrors = IndexErrors::Trap;
  Libraries libraries = Libraries::WithoutWarpgroups;
  std::string tiling;          ///< Narrows the choice of a product's tiling; see `forcedTilings`.
  bool savesRegisters = false; ///< Leaves more of them to epilogues, after ptxas has run out.
  int fewRows = 8; ///< A matrix product with no more rows or columns than this is a reduction.
  /// The most of its weights that a launch asks for early: what memory gives in a few microseconds.
  int64_t prefetchBytes = 8 << 20;
  int64_t slabBytes = 128 << 20; ///< The most of an attention's scores to hold at a time.
};

} // namespace fusec
