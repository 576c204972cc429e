// Elements in registers: how they change type, and how they enter and leave words of memory.
#pragma once

#include "Machine.h"

namespace fusec::codegen {

/// A value, with what is known of its origin. That lets neighbours be converted together, and
/// words pass from a load to a store whole.
struct Element {
  Value *value = nullptr;
  Value *word = nullptr; ///< An i32 that holds the element at `lane`.
  int lane = 0;
  Value *unrounded = nullptr; ///< The f32 that a narrow float was rounded from.
};
using Elements = llvm::SmallVector<Element, 8>;

Elements unpack(Builder &builder, DType type, ValueList words, size_t count);
Values pack(Machine &machine, DType type, llvm::ArrayRef<Element> elements);

/// `ScalarOp::Convert`
Element convert(Machine &machine, const Element &element, DType from, DType to);

} // namespace fusec::codegen
