// Tensors in the host's memory.
#pragma once

#include "fusec/Support/Literal.h"

#include <map>
#include <span>
#include <vector>

namespace fusec {

/// Contiguous elements in row-major order.
struct Tensor {
  DType type = DType::F32;
  std::vector<int64_t> shape;
  std::string bytes;

  /// Throws an `Error` if the size overflows.
  static Tensor zeros(DType type, std::vector<int64_t> shape);
  /// A 0-d tensor.
  static Tensor of(Literal value);

  /// Counts real numbers, as do `get` and `set`: a complex element is two.
  int64_t count() const;
  Literal get(int64_t position) const;
  void set(int64_t position, Literal value);

  bool operator==(const Tensor &) const = default;
};

using NamedTensors = std::map<std::string, Tensor, std::less<>>;

/// The bytes in a contiguous tensor, unless an extent is negative or their product overflows.
std::optional<int64_t> byteSize(DType type, std::span<const int64_t> shape);

} // namespace fusec
