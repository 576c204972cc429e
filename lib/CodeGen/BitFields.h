// Small integers as floats, without the slow conversion instruction.
#pragma once

#include "Machine.h"

#include <optional>

namespace fusec::codegen {

/// Some bits of `word`, extended with zeros or with their sign.
struct Field {
  Value *word = nullptr;
  unsigned first = 0, width = 0;
  bool isSigned = false;
};

/// The f32 `raised - bias`, where the subtraction is exact.
struct Biased {
  Value *raised = nullptr;
  float bias = 0;
  Field field;      ///< Where the integer came from.
  float addend = 0; ///< What has been added to it since.

  Value *value(Builder &b) const { return b.CreateFSub(raised, b.f32(bias)); }
  /// The sum with `number`, if that is a constant which the bias can take in exactly.
  std::optional<Biased> plus(Value *number, bool negated) const;
};

/// An integer of at most 16 bits, or such a field of a wider one, moved into an f32's mantissa.
std::optional<Biased> asBiasedFloat(Machine &machine, Value *integer, bool isSigned);

/// Both values at once, as a pair of 16-bit floats, if their fields lie alike in the two halves of
/// one word and fit the mantissa. Otherwise null.
Value *asPair(Machine &machine, const Biased &low, const Biased &high, DType type);

} // namespace fusec::codegen
