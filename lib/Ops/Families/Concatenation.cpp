// Ops that join tensors along an axis.
#include "../Strides.h"
#include "Families.h"

namespace fusec {
namespace {

Val concatenate(Trace &trace, Vals pieces, int64_t dim) {
  if (pieces.empty())
    trace.fail("tensors", "expected at least one tensor");
  DType type = resultType(pieces);
  MemoryFormat format = suggestedFormat(pieces[0]);
  for (const Val &piece : pieces) {
    expect(piece, piece.rank() > 0, "at least one axis");
    if (suggestedFormat(piece) != format)
      format = MemoryFormat::Contiguous;
  }
  // PyTorch lets a tensor of the shape [0] join tensors of any shape.
  std::erase_if(pieces, [](const Val &piece) { return piece.shape() == Shape{0}; });
  if (pieces.empty())
    return full(trace, {0}, 0, type);

  int axis = axisOf(pieces[0], dim);
  Shape shape = pieces[0].shape();
  for (Val &piece : pieces) {
    expectRank(piece, int(shape.size()), int(shape.size()));
    shape[axis] = piece.size(axis);
    piece = cast(withShape(piece, shape), type);
  }
  Val joined = cat(pieces, axis);
  return withStrides(joined, formatStrides(trace, joined.shape(), format));
}

} // namespace

void addConcatenationOps(OpTable &ops) {
  ops.add({"cat(Tensor[] tensors, int dim=0)", "prims.cat(Tensor[] tensors, int dim)"},
          [](Trace &trace, Vals pieces, int64_t dim) { return concatenate(trace, pieces, dim); });
  ops.add("stack(Tensor[] tensors, int dim=0)", [](Trace &trace, Vals pieces, int64_t dim) {
    Shape shape = pieces.empty() ? Shape() : pieces[0].shape();
    int axis = axisAmong(trace, int(shape.size()) + 1, dim);
    for (Val &piece : pieces)
      piece = unsqueeze(withShape(piece, shape), axis);
    return concatenate(trace, pieces, axis);
  });
}

} // namespace fusec
