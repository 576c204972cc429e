// Element access for tensors in the host's memory.
#include "fusec/Support/Tensor.h"

#include "fusec/Support/Error.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace fusec {

static_assert(std::endian::native == std::endian::little, "elements lie as they do on the GPU");

std::optional<int64_t> byteSize(DType type, std::span<const int64_t> shape) {
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; }))
    return std::nullopt;
  if (std::ranges::find(shape, 0) != shape.end())
    return 0;
  int64_t bytes = byteSize(type);
  for (int64_t extent : shape)
    if (__builtin_mul_overflow(bytes, extent, &bytes))
      return std::nullopt;
  return bytes;
}

Tensor Tensor::zeros(DType type, std::vector<int64_t> shape) {
  std::optional<int64_t> size = byteSize(type, shape);
  if (!size || static_cast<size_t>(*size) > std::string().max_size())
    fail({}, "a tensor's size is negative or too large");
  return {type, std::move(shape), std::string(*size, '\0')};
}

Tensor Tensor::of(Literal value) {
  Tensor tensor = zeros(value.type, {});
  tensor.set(0, value);
  return tensor;
}

int64_t Tensor::count() const { return std::ssize(bytes) / byteSize(realType(type)); }

Literal Tensor::get(int64_t position) const {
  Literal value{realType(type)};
  const int size = byteSize(value.type);
  std::memcpy(&value.bits, bytes.data() + position * size, size);
  if (type == DType::Bool && value.bits != 0)
    value.bits = 1;
  return value;
}

void Tensor::set(int64_t position, Literal value) {
  ensure(value.type == realType(type), "an element has its tensor's type");
  const int size = byteSize(value.type);
  std::memcpy(bytes.data() + position * size, &value.bits, size);
}

} // namespace fusec
