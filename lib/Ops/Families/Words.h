// The integer types through which ops see the bits of other types.
#pragma once

#include "fusec/Support/DType.h"

namespace fusec {

/// The signed integer type of the size of `type`. A float's sign bit is its sign.
inline DType signedWordOf(DType type) {
  const int bytes = byteSize(type);
  return bytes == 1 ? DType::I8 : bytes == 2 ? DType::I16 : bytes == 4 ? DType::I32 : DType::I64;
}

/// The same, but u8 for one byte, since that is how tensors usually hold packed data.
inline DType wordOf(DType type) { return byteSize(type) == 1 ? DType::U8 : signedWordOf(type); }

} // namespace fusec
