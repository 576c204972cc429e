// Elements in registers: how they change type, and how they enter and leave words of memory.
#pragma once

#include "BitFields.h"
#include "Machine.h"

namespace fusec::codegen {

/// The 16-bit float that an f32 was widened from.
struct Half {
  DType type;
  WordPart place;
};

/// A small integer times a 16-bit float, as a quantized weight is.
struct Scaled {
  Biased code;
  Half scale;
};

/// A value, with what is known of its origin. That lets neighbours be converted together, and
/// words pass from a load to a store whole.
struct Element {
  Value *value = nullptr;
  Value *word = nullptr; ///< An i32 that holds the element at `lane`.
  int lane = 0;
  Value *unrounded = nullptr;   ///< The f32 that a narrow float was rounded from.
  bool isExact = false;         ///< That rounding changed nothing.
  std::optional<Biased> biased; ///< Its value, if it was made from a small integer.
  std::optional<Half> half;
  std::optional<Scaled> scaled; ///< Its value, before any rounding.
};
using Elements = llvm::SmallVector<Element, 8>;

Elements unpack(Builder &builder, DType type, ValueList words, size_t count);
Values pack(Machine &machine, DType type, llvm::ArrayRef<Element> elements);

/// Half of `words`, from the byte `shift` on, which lies in the first half and starts an element.
Values shiftedWords(Builder &builder, ValueList words, Value *shift, int elementBytes);

/// What is known of the product of two f32 elements.
std::optional<Scaled> asScaled(const Element &a, const Element &b);

/// `ScalarOp::Convert`
Element convert(Machine &machine, const Element &element, DType from, DType to);

} // namespace fusec::codegen
