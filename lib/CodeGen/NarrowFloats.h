// Conversions of narrow floats for machines that lack instructions for them.
#pragma once

#include "Builder.h"

namespace fusec::codegen {

/// As `Machine::roundPair` and `Machine::widen`.
Value *portableRoundPair(Builder &b, DType type, Value *low, Value *high);
Value *portableWiden(Builder &b, DType type, Value *word, int lane);

Value *portableFmaPairs(Builder &builder, DType type, Value *a, Value *b, Value *c);

} // namespace fusec::codegen
