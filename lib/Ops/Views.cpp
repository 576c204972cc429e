// The views that decompositions use. A view of an operand aliases it, as in eager.
#include "Strides.h"
#include "ValAccess.h"
#include "fusec/Ops/Memory.h"

#include <algorithm>
#include <numeric>

namespace fusec {
namespace {

template <typename T> std::vector<T> without(std::vector<T> items, int position) {
  items.erase(items.begin() + position);
  return items;
}

template <typename T> std::vector<T> with(std::vector<T> items, int position, T item) {
  items.insert(items.begin() + position, std::move(item));
  return items;
}

/// Where the elements of `to` lie in `from`, which has as many. Axes that both share at either end
/// stay out of the arithmetic.
Coordinates reshapeMap(const Shape &from, const Shape &to) {
  Coordinates axes = axisIndices(to);
  auto [fromBegin, toBegin] = std::ranges::mismatch(from, to);
  auto fromEnd = from.end(), toEnd = to.end();
  while (fromEnd != fromBegin && toEnd != toBegin && fromEnd[-1] == toEnd[-1]) {
    --fromEnd;
    --toEnd;
  }
  auto first = axes.begin() + (toBegin - to.begin()), last = axes.begin() + (toEnd - to.begin());
  Coordinates middle =
      delinearize(linearize({first, last}, {toBegin, toEnd}), {fromBegin, fromEnd});
  axes.insert(axes.erase(first, last), middle.begin(), middle.end());
  return axes;
}

Val reshaped(const Val &x, const Shape &shape, Shape strides, bool mayBeCopy) {
  IndexMap map{shape, reshapeMap(x.shape(), shape)};
  if (hasStorage(x))
    map.inverse = reshapeMap(shape, x.shape());
  return x.trace().memory().view(x, std::move(map), {std::move(strides), layoutOf(x).offset},
                                 mayBeCopy);
}

/// A balanced tree of selects, so that an element costs few tests. Piece k starts at `starts[k]`.
Val selectPiece(const Grid &i, int axis, std::span<const Val> pieces,
                std::span<const Expr> starts) {
  if (pieces.size() == 1) {
    Coordinates source = i.coordinates();
    source[axis] = pieces[0].size(axis) == 1 ? 0 : source[axis] - starts[0];
    return i.readPartial(pieces[0], source);
  }
  size_t half = pieces.size() / 2;
  Val earlier = selectPiece(i, axis, pieces.first(half), starts.first(half));
  Val later = selectPiece(i, axis, pieces.subspan(half), starts.subspan(half));
  return where(i.holds(lt(i[axis], starts[half])), earlier, later);
}

/// Scatters each piece to its place, so that all pieces can share the same code.
Val scatterPieces(const Shape &shape, int axis, const Vals &pieces, const Shape &starts) {
  Val whole = expand(cast(Grid(pieces[0].trace(), {}).holds(0), pieces[0].type()), shape);
  for (size_t k = 0; k < pieces.size(); ++k) {
    Grid i(whole.trace(), pieces[k].shape());
    Coordinates target = i.coordinates();
    target[axis] = target[axis] + starts[k];
    whole = i.scatter(whole, target, pieces[k]);
  }
  return whole;
}

Val interleave(const Val &z) {
  Grid i(z.trace(), with(z.shape(), z.rank(), Expr(2)));
  Coordinates source = without(i.coordinates(), z.rank());
  Val re = i.read(real(z), source), im = i.read(imag(z), source);
  return where(i.holds(lt(i[-1], 1)), re, im);
}

Val deinterleave(const Val &x) {
  Val re = selectAt(x, x.rank() - 1, 0);
  return makeComplex(re, selectAt(x, x.rank() - 1, 1));
}

} // namespace

Val expand(const Val &x, const Shape &shape) {
  if (x.shape() == shape)
    return x;
  if (x.shape().size() > shape.size())
    expect(x, false, "a shape that broadcasts to " + toString(shape));
  std::vector<int> axes(x.rank());
  std::iota(axes.begin(), axes.end(), int(shape.size()) - x.rank());
  return broadcastInDim(x, shape, axes);
}

Val broadcastInDim(const Val &x, const Shape &shape, const std::vector<int> &axes) {
  Coordinates indices = axisIndices(shape), own = axisIndices(x.shape());
  Layout layout = layoutOf(x);
  IndexMap map{shape, Coordinates(x.rank()), Coordinates(shape.size())};
  Shape strides(shape.size()), repeats = shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    int to = axes[axis];
    if (x.size(axis) != shape[to]) {
      if (x.size(axis) == 1)
        continue;
      expect(x, eq(x.size(axis), shape[to]), "a shape that broadcasts to " + toString(shape));
    }
    map.source[axis] = indices[to];
    (*map.inverse)[to] = own[axis];
    strides[to] = layout.strides[axis];
    repeats[to] = 1;
  }
  // A new axis of 1 has the stride that `unsqueeze` would give it.
  for (int axis = int(shape.size()) - 1; axis >= 0 && !axes.empty(); --axis)
    if (shape[axis] == 1 && !std::ranges::count(axes, axis))
      strides[axis] = axis + 1 < std::ssize(shape) ? shape[axis + 1] * strides[axis + 1] : 1;
  if (std::ranges::count(repeats, 1) != std::ssize(repeats))
    map.inverse.reset();
  return x.trace().memory().view(x, std::move(map), {strides, layout.offset});
}

Val viewAs(const Val &x, const Shape &shape) {
  return reshaped(x, shape, reshapedStrides(x, shape).value_or(contiguousStrides(shape)), false);
}

Val reshape(const Val &x, const Shape &shape) {
  if (std::optional<Shape> strides = reshapedStrides(x, shape))
    return reshaped(x, shape, *strides, false);
  Val source = reshapeAlwaysCopies(x, shape) ? ValAccess::withAlias(x, nullptr) : x;
  return reshaped(source, shape, contiguousStrides(shape), true);
}

Val inFormat(const Val &x, MemoryFormat format) {
  Shape own = eagerStrides(x), strides = formatStrides(x.trace(), x.shape(), format);
  if (sameStrides(x.shape(), own, strides))
    return x;
  if (differentStrides(x.shape(), own, strides))
    return withStrides(x, strides);
  return reshaped(x, x.shape(), strides, true);
}

Val permute(const Val &x, const std::vector<int> &order) {
  Layout layout = layoutOf(x);
  Coordinates own = axisIndices(x.shape());
  IndexMap map{{}, Coordinates(x.rank()), Coordinates()};
  Shape strides;
  for (int axis = 0; axis < x.rank(); ++axis) {
    int from = order[axis];
    map.shape.push_back(x.size(from));
    map.source[from] = Expr::index(axisFamily, axis, x.size(from));
    map.inverse->push_back(own[from]);
    strides.push_back(layout.strides[from]);
  }
  return x.trace().memory().view(x, std::move(map), {strides, layout.offset});
}

Val moveAxis(const Val &x, int from, int to) {
  return x.rank() ? permute(x, with(without(allAxes(x), from), to, from)) : x;
}

Val unsqueeze(const Val &x, int axis) {
  Shape shape = with(x.shape(), axis, Expr(1));
  IndexMap map{shape, without(axisIndices(shape), axis),
               with(axisIndices(x.shape()), axis, Expr())};
  Layout layout = layoutOf(x);
  layout.strides =
      with(layout.strides, axis, axis < x.rank() ? x.size(axis) * layout.strides[axis] : 1);
  return x.trace().memory().view(x, std::move(map), std::move(layout));
}

Val slice(const Val &x, int axis, const Expr &start, const Expr &length, const Expr &step) {
  if (start == 0 && step == 1 && length == x.size(axis))
    return x;
  IndexMap map{x.shape()};
  map.shape[axis] = length;
  map.source = axisIndices(map.shape);
  map.source[axis] = start + map.source[axis] * step;
  Layout layout = layoutOf(x);
  layout.offset = layout.offset + start * layout.strides[axis];
  layout.strides[axis] = layout.strides[axis] * step;
  return x.trace().memory().view(x, std::move(map), std::move(layout));
}

Val selectAt(const Val &x, int axis, const Expr &index) {
  IndexMap map{without(x.shape(), axis)};
  map.source = with(axisIndices(map.shape), axis, index);
  if (x.size(axis) == 1)
    map.inverse = without(axisIndices(x.shape()), axis);
  Layout layout = layoutOf(x);
  Expr offset = layout.offset + index * layout.strides[axis];
  return x.trace().memory().view(x, std::move(map), {without(layout.strides, axis), offset});
}

Val flip(const Val &x, const std::vector<int> &axes) {
  Grid i(x.trace(), x.shape());
  Coordinates source = i.coordinates();
  if (x.rank() > 0)
    for (int axis : axes)
      source[axis] = x.size(axis) - 1 - i[axis];
  return i.read(x, source);
}

Val cat(const Vals &pieces, int axis) {
  Vals kept;
  Shape starts, shape = pieces[0].shape();
  shape[axis] = 0;
  for (const Val &piece : pieces) {
    if (piece.size(axis) == 0)
      continue;
    kept.push_back(piece);
    starts.push_back(shape[axis]);
    shape[axis] = shape[axis] + piece.size(axis);
  }
  if (kept.empty())
    return ValAccess::withAlias(pieces[0], nullptr);
  constexpr size_t mostSelected = 32;
  if (kept.size() > mostSelected)
    return scatterPieces(shape, axis, kept, starts);
  return selectPiece(Grid(pieces[0].trace(), shape), axis, kept, starts);
}

Val viewAsReal(const Val &z) {
  Layout layout = layoutOf(z);
  for (Expr &stride : layout.strides)
    stride = stride * 2;
  layout.strides.emplace_back(1);
  Reinterpretation step{interleave, [](const Val &, const Val &x) { return deinterleave(x); }};
  return z.trace().memory().view(z, step, {layout.strides, layout.offset * 2});
}

Val viewAsComplex(const Val &x) {
  Layout layout = layoutOf(x);
  layout.strides.pop_back();
  for (Expr &stride : layout.strides)
    stride = floorDiv(stride, 2);
  Reinterpretation step{deinterleave, [](const Val &, const Val &z) { return interleave(z); }};
  return x.trace().memory().view(x, step, {layout.strides, floorDiv(layout.offset, 2)});
}

} // namespace fusec
