// Strided memory, in and out.
#include "StridedLayout.h"

#include "Positions.h"

#include <cstring>

namespace fusec {

StridedLayout::StridedLayout(const Parameter &parameter, const SymbolValues &symbols)
    : type(parameter.type), shape(extentsOf(parameter.shape, symbols)),
      spannedBytes(
          evaluate(spannedElements(parameter.shape, parameter.strides) * byteSize(type), symbols)),
      isContiguous(parameter.strides == contiguousStrides(parameter.shape)),
      pieceBytes(isContiguous ? spannedBytes : byteSize(type)) {
  if (spannedBytes == 0)
    return;
  const Extents strides = extentsOf(parameter.strides, symbols);
  if (std::ranges::any_of(strides, [](int64_t stride) { return stride < 0; }))
    fail(parameter.loc, "'{}' has a negative stride", parameter.name);
  pieces = isContiguous ? std::vector<int64_t>{0} : elementOffsets(shape, strides);
}

TensorBytes StridedLayout::pack(const Tensor &tensor) const {
  TensorBytes memory(spannedBytes, poisonByte);
  for (size_t i = 0; i < pieces.size(); ++i)
    std::memcpy(&memory[pieces[i] * pieceBytes], &tensor.bytes[i * pieceBytes], pieceBytes);
  return memory;
}

Tensor StridedLayout::unpack(const TensorBytes &memory) const {
  ensure(memory.size() == spannedBytes, "a tensor's memory spans its strides");
  Tensor tensor = Tensor::zeros(type, shape);
  for (size_t i = 0; i < pieces.size(); ++i)
    std::memcpy(&tensor.bytes[i * pieceBytes], &memory[pieces[i] * pieceBytes], pieceBytes);
  return tensor;
}

bool StridedLayout::gapsArePoisoned(const TensorBytes &memory) const {
  return isContiguous || pack(unpack(memory)) == memory;
}

} // namespace fusec
