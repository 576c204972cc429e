// The copy is a pointwise nest, whose template transposes at full speed.
#include "Rewrite.h"

#include "fusec/Fusion/NestBuilder.h"

namespace fusec {

Nest transposeLoad(const Nest &nest, NestOp &op, const AxisRun &order, Buffers &buffers) {
  auto &load = std::get<nest::Load>(op.kind);
  const Expr offset = positionAlong(nest, order);
  const int tensor =
      buffers.addTemporary(load.tensor, "transposed", op.types[0], nest.size(op.axes));
  NestBuilder copy(nest.extents);
  copy.origin = op.origin;
  copy.addSink({.value = copy.add(op), .axes = op.axes, .tensor = tensor, .offset = offset});
  load = {tensor, offset};
  return std::move(copy).finish();
}

} // namespace fusec
