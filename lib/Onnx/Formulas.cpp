// Each guess comes from a few elements, and is then checked against all.
#include "Formulas.h"

#include <cstring>

namespace fusec::onnx {
namespace {

/// Every `step`-th element of a tensor from `first` on, as a tensor of the shape `extents`.
struct Part {
  Literal operator[](int64_t position) const {
    Literal element{tensor.type};
    const int size = byteSize(tensor.type);
    std::memcpy(&element.bits, tensor.bytes.data() + (first + position * step) * size, size);
    return element;
  }
  int64_t count() const { return std::ssize(tensor.bytes) / byteSize(tensor.type) / step; }
  Shape shape() const { return {extents.begin(), extents.end()}; }

  const TensorView &tensor;
  std::span<const int64_t> extents;
  int64_t first = 0, step = 1;
};

/// A constant plus a multiple of each coordinate. The sums wrap, here as on the device.
Var asAffine(Emitter &emit, const Part &part) {
  const int rank = int(part.extents.size());
  const uint64_t start = part[0].toInt();
  std::vector<uint64_t> slopes(rank);
  for (int64_t axis = rank - 1, stride = 1; axis >= 0; stride *= part.extents[axis--])
    slopes[axis] = part.extents[axis] > 1 ? part[stride].toInt() - start : 0;
  for (int64_t position = 0; position < part.count(); ++position) {
    uint64_t expected = start;
    for (int64_t axis = rank - 1, rest = position; axis >= 0; rest /= part.extents[axis--])
      expected += slopes[axis] * (rest % part.extents[axis]);
    if (part[position].toInt() != int64_t(expected))
      return {};
  }
  Var sum;
  for (int axis = 0; axis < rank; ++axis) {
    if (slopes[axis] == 0)
      continue;
    const Var indices = emit.iota(part.extents[axis]).along(axis, rank);
    const Var term = slopes[axis] == 1 ? indices : indices * int64_t(slopes[axis]);
    sum = sum ? sum + term : term;
  }
  if (!sum)
    return emit.full(part.shape(), part[0], part.tensor.type);
  return call("expand",
              {(start == 0 ? sum : sum + int64_t(start)).to(part.tensor.type), part.shape()});
}

/// As for GatherND, the last axis may hold a few coordinates, each with a formula of its own.
Var asCoordinates(Emitter &emit, const TensorView &tensor) {
  constexpr int64_t mostCoordinates = 8;
  const int64_t count = tensor.shape.back();
  if (count > mostCoordinates)
    return {};
  Vars coordinates;
  for (int64_t i = 0; i < count; ++i) {
    const Part part{tensor, std::span(tensor.shape).first(tensor.shape.size() - 1), i, count};
    if (!coordinates.emplace_back(asAffine(emit, part)))
      return {};
  }
  return call("stack", {coordinates, -1});
}

/// Equal matrices that have one value up to a diagonal, and another beyond it.
Var asTriangle(Emitter &emit, const Part &whole) {
  const int64_t rows = whole.extents.end()[-2], columns = whole.extents.back();
  const Literal below = whole[(rows - 1) * columns], above = whole[columns - 1];
  if (below == above)
    return {};
  // The diagonals are numbered by column less row, and are met along the left and the top edge.
  int64_t last = 1 - rows;
  while (whole[last + 1 < 0 ? -(last + 1) * columns : last + 1] == below)
    ++last;
  for (int64_t position = 0; position < whole.count(); ++position)
    if (whole[position] != (position % columns - position / columns % rows <= last ? below : above))
      return {};
  const Var isBelow = call("le", {emit.iota(columns), emit.iota(rows).unsqueeze(1) + last});
  const DType type = whole.tensor.type;
  if (type == DType::Bool)
    return call("expand", {below.bits ? isBelow : call("logical_not", {isBelow}), whole.shape()});
  const Var mask = call("where", {isBelow, emit.full({}, below, type), emit.full({}, above, type)});
  return call("expand", {mask, whole.shape()});
}

} // namespace

Var asFormula(Emitter &emit, const TensorView &tensor) {
  if (tensor.bytes.empty() || tensor.shape.empty())
    return {};
  const Part whole{tensor, tensor.shape};
  const bool isIndex = tensor.type == DType::I32 || tensor.type == DType::I64;
  Var x = isIndex || tensor.type == DType::Bool ? asAffine(emit, whole) : Var();
  if (!x && tensor.shape.size() > 1)
    x = isIndex ? asCoordinates(emit, tensor) : asTriangle(emit, whole);
  return x;
}

} // namespace fusec::onnx
