// ONNX's element types.
#pragma once

#include "fusec/Support/DType.h"

namespace fusec::onnx {

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype; ///< Absent if fusec has none that holds it.
  /// Two elements share a byte. Only stored tensors have such a type, and are unpacked to `dtype`.
  bool isPacked = false;
};

/// By the number in `TensorProto.DataType`.
ElementType elementType(int64_t number);
/// For a value that is computed or passed. Throws an `Error` if fusec has no such dtype.
DType dtypeOf(int64_t number);

} // namespace fusec::onnx
