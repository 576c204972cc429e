// A side that steps unevenly takes several dimensions, and its tiles must then not straddle them.
#include "TensorCopier.h"

#include <algorithm>
#include <ranges>

namespace fusec {
namespace {

constexpr size_t mostDimensions = 5;
constexpr int longestSide = 256;

void addDimension(TiledTensor &tiled, const Expr &extent, const Expr &stride, int64_t length) {
  tiled.extents.push_back(extent);
  tiled.strides.push_back(stride);
  tiled.box.extents.push_back(static_cast<int>(length));
}

/// Gives the extents of the side's pieces, or none if tiles would straddle them.
Shape addSide(TiledTensor &tiled, const Nest &nest, const StridedAccess &access,
              const BoxSide &side) {
  const std::vector<AxisRun> pieces = evenPieces(nest, access, side.axes);
  Shape extents;
  int64_t left = side.length;
  for (const AxisRun &piece : std::views::reverse(pieces)) {
    const Expr extent = nest.size(toSet(piece));
    int64_t length = left;
    if (&piece != pieces.data() && !exactDiv(extent, left)) {
      length = extent.constant().value_or(0);
      if (length == 0 || left % length != 0)
        return {};
    }
    addDimension(tiled, extent, access.strides[piece.back()], length);
    extents.insert(extents.begin(), extent);
    left /= length;
  }
  return extents;
}

} // namespace

void requireTensorMap(const Expr &start, const Shape &extents, const Shape &strides, DType type,
                      std::vector<Expr> &required) {
  const int grain = tmaAlignment / byteSize(type);
  required.push_back(eq(mod(start, grain), 0));
  for (size_t i = 0; i < extents.size(); ++i) {
    const Expr &extent = extents[i], &stride = strides[i];
    required.insert(required.end(),
                    {gt(extent, 0), le(extent, std::numeric_limits<int32_t>::max())});
    if (i > 0)
      required.insert(required.end(),
                      {eq(mod(stride, grain), 0), ge(stride, 0), lt(stride, int64_t{1} << 37)});
  }
}

std::vector<AxisRun> evenPieces(const Nest &nest, const StridedAccess &access, const AxisRun &run) {
  std::vector<AxisRun> pieces;
  for (int axis : run) {
    if (pieces.empty() || !access.strideAlong({pieces.back().back(), axis}, nest.extents))
      pieces.emplace_back();
    pieces.back().push_back(axis);
  }
  return pieces;
}

std::optional<TiledTensor> tileTensor(const Nest &nest, const StridedAccess &access, DType type,
                                      const BoxSide &inner, const BoxSide &outer) {
  TiledTensor tiled{.tensor = access.tensor, .type = type, .required = {access.guard}};
  tiled.box.swizzleBytes = inner.length * byteSize(type);
  tiled.innerPieces = addSide(tiled, nest, access, inner);
  tiled.outerPieces = addSide(tiled, nest, access, outer);
  if (tiled.innerPieces.empty() || tiled.outerPieces.empty() || tiled.strides[0] != 1 ||
      tiled.box.extents[0] != inner.length || std::ranges::max(tiled.box.extents) > longestSide)
    return std::nullopt;

  Expr rest = access.start;
  const Coordinates axes = axisIndices(nest.extents);
  for (size_t axis = 0; axis < axes.size(); ++axis)
    if (!has(toSet(inner.axes) | toSet(outer.axes), axis))
      rest = rest + axes[axis] * access.strides[axis];
  tiled.start = rest.constantTerm();
  for (const auto &[indices, stride] : stridesByIndices(rest)) {
    if (indices.isConstant()) {
      tiled.start = tiled.start + stride;
      continue;
    }
    if (indices.range().min < 0)
      return std::nullopt;
    addDimension(tiled, maximumOverIndices(indices) + 1, stride, 1);
    tiled.others.push_back(indices);
  }

  requireTensorMap(tiled.start, tiled.extents, tiled.strides, type, tiled.required);
  const bool fits =
      tiled.extents.size() <= mostDimensions && std::ranges::all_of(tiled.required, atHints);
  return fits ? std::optional(tiled) : std::nullopt;
}

TensorCopier::TensorCopier(KernelBuilder &b, Buffers &buffers, TiledTensor tiled,
                           const std::optional<Expr> &lines)
    : tensor(std::move(tiled)), b(b) {
  TensorMap map{buffers.of(tensor.tensor), tensor.start, tensor.extents, tensor.strides};
  if (lines) {
    map.box.assign(tensor.box.extents.begin(), tensor.box.extents.end());
    map.box[tensor.innerPieces.size()] = *lines;
  }
  parameter = b.tensorMap(std::move(map), tensor.type, tensor.box);
  b.requireAlignment(buffers.of(tensor.tensor), tmaAlignment);
  for (const Expr &condition : tensor.required)
    b.require(condition);
}

instr::TensorCopy TensorCopier::copy(const Address &shared, const Expr &inner, const Expr &outer,
                                     const Coordinates &others) const {
  instr::TensorCopy made{.map = parameter, .shared = shared};
  for (const Coordinates &side :
       {delinearize(inner, tensor.innerPieces), delinearize(outer, tensor.outerPieces)})
    for (const Expr &coordinate : std::views::reverse(side))
      made.coordinates.push_back(b.i32(coordinate));
  for (const Expr &coordinate : others)
    made.coordinates.push_back(b.i32(coordinate));
  return made;
}

} // namespace fusec
