// Moves tensors between logical order and the strides that a parameter declares.
#pragma once

#include "fusec/Run/Runner.h"
#include "fusec/Support/Tensor.h"

namespace fusec {

class StridedLayout {
public:
  StridedLayout(const Parameter &parameter, const SymbolValues &symbols);

  /// Gaps hold `poisonByte`. Of elements that share memory, the last wins.
  TensorBytes pack(const Tensor &tensor) const;
  Tensor unpack(const TensorBytes &memory) const;
  /// The tensor as it reads after being packed.
  Tensor settle(Tensor tensor) const { return isContiguous ? tensor : unpack(pack(tensor)); }
  bool gapsArePoisoned(const TensorBytes &memory) const;

private:
  DType type;
  std::vector<int64_t> shape;
  size_t spannedBytes;
  bool isContiguous;
  size_t pieceBytes;           ///< What one copy moves: the whole tensor, or one element.
  std::vector<int64_t> pieces; ///< The offset of each, in elements.
};

} // namespace fusec
