// Small integers as floats, without the slow conversion instruction.
#pragma once

#include "Machine.h"

#include <optional>

namespace fusec::codegen {

/// The f32 `raised - bias`, where the subtraction is exact.
struct Biased {
  Value *raised = nullptr;
  float bias = 0;
  unsigned width = 0; ///< Of the field in `raised`.

  Value *value(Builder &b) const { return b.CreateFSub(raised, b.f32(bias)); }
  /// The sum with `addend`, if that is a constant which the bias can take in exactly.
  std::optional<Biased> plus(Value *addend, bool negated) const;
};

/// An integer of at most 16 bits, or such a field of a wider one, moved into an f32's mantissa.
std::optional<Biased> asBiasedFloat(Machine &machine, Value *integer, bool isSigned);

} // namespace fusec::codegen
