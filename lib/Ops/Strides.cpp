// Eager's rules for strides, over symbolic sizes.
#include "Strides.h"

#include "fusec/Ops/Memory.h"
#include "fusec/Ops/Trace.h"

#include <algorithm>
#include <numeric>

namespace fusec {
namespace {

/// The value at typical sizes, by which strides are ordered. It ignores the symbols' hints, since
/// those must not change a graph's results.
int64_t ordinaryValue(const Expr &size) {
  if (size.isConstant())
    return size.constantTerm();
  return atHints(substitute(size, [](const Atom &atom) -> std::optional<Expr> {
    if (atom.kind != AtomKind::Symbol)
      return std::nullopt;
    Symbol symbol = atom.symbol;
    symbol.hint.reset();
    return typicalValue(symbol);
  }));
}

/// Whether `a` and `b` differ whenever no symbol is 0. An empty tensor's strides do not matter.
bool differ(const Expr &a, const Expr &b) {
  return never(eq(substitute(a - b,
                             [](const Atom &atom) -> std::optional<Expr> {
                               if (atom.kind != AtomKind::Symbol || atom.symbol.range.min != 0)
                                 return std::nullopt;
                               return Expr::symbol(atom.symbol) + atom.symbol.multipleOf;
                             }),
                  0));
}

/// Sorts axes by the first of `layouts` that tells them apart; a stride of 0 tells nothing.
std::vector<int> sortAxes(const Shape &shape, const std::vector<Shape> &layouts) {
  auto compare = [&](int inner, int outer) {
    for (const Shape &strides : layouts) {
      int64_t a = ordinaryValue(strides[inner]), b = ordinaryValue(strides[outer]);
      if (a == 0 || b == 0)
        continue;
      if (a != b)
        return a < b ? -1 : 1;
      if (ordinaryValue(shape[inner]) > ordinaryValue(shape[outer]))
        return 1;
    }
    return 0;
  };
  // The comparison is no strict order, so the result depends on this being an insertion sort.
  std::vector<int> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  for (int next = 1; next < int(order.size()); ++next) {
    for (int moving = next, other = next - 1; other >= 0; --other) {
      int comparison = compare(order[other], order[moving]);
      if (comparison < 0)
        break;
      if (comparison > 0) {
        std::swap(order[other], order[moving]);
        moving = other;
      }
    }
  }
  std::ranges::reverse(order);
  return order;
}

bool isContiguous(const Val &x) {
  return sameStrides(x.shape(), eagerStrides(x), contiguousStrides(x.shape()));
}

std::vector<int> channelsLastOrder(int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

} // namespace

Shape stridesInOrder(const Shape &shape, const std::vector<int> &order) {
  Shape strides(shape.size());
  Expr stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    if (shape[*axis] != 0)
      stride = stride * shape[*axis];
  }
  return strides;
}

std::vector<int> strideOrder(const Shape &shape, const Shape &strides) {
  return sortAxes(shape, {strides});
}

bool sameStrides(const Shape &shape, const Shape &a, const Shape &b) {
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] != 1 && a[axis] != b[axis])
      return product(shape) == 0;
  return true;
}

bool differentStrides(const Shape &shape, const Shape &a, const Shape &b) {
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (differ(shape[axis], 1) && differ(a[axis], b[axis]))
      return true;
  return false;
}

Shape formatStrides(Trace &trace, const Shape &shape, MemoryFormat format) {
  if (format == MemoryFormat::Contiguous)
    return contiguousStrides(shape);
  if (format == MemoryFormat::Preserve)
    trace.fail("memory_format", "there is no format to preserve");
  int rank = format == MemoryFormat::ChannelsLast ? 4 : 5;
  if (int(shape.size()) != rank)
    trace.fail("memory_format",
               fmt::format("this format needs {} axes, not the shape {}", rank, toString(shape)));
  return stridesInOrder(shape, channelsLastOrder(rank));
}

MemoryFormat suggestedFormat(const Val &x) {
  if ((x.rank() != 4 && x.rank() != 5) || eagerStrides(x) == contiguousStrides(x.shape()) ||
      strideOrder(x.shape(), eagerStrides(x)) != channelsLastOrder(x.rank()))
    return MemoryFormat::Contiguous;
  return x.rank() == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
}

Val withFormatOf(const Val &result, const Val &model) {
  return withStrides(result, formatStrides(model.trace(), result.shape(), suggestedFormat(model)));
}

Shape elementwiseStrides(const Shape &shape, const Vals &operands) {
  if (std::ranges::all_of(operands, isContiguous))
    return contiguousStrides(shape);
  std::vector<Shape> layouts;
  for (const Val &x : operands) {
    if (x.shape().size() > shape.size())
      continue;
    Shape own = eagerStrides(x);
    Shape &strides = layouts.emplace_back(shape.size());
    for (int axis = -x.rank(); axis < 0; ++axis)
      if (x.size(axis) != 1 || shape.end()[axis] == 1)
        strides.end()[axis] = own.end()[axis];
  }
  return stridesInOrder(shape, sortAxes(shape, layouts));
}

std::optional<Shape> reshapedStrides(const Val &x, const Shape &shape) {
  Shape old = eagerStrides(x);
  if (x.shape() == shape)
    return old;
  if (isContiguous(x))
    return contiguousStrides(shape);
  // Each run of axes that is contiguous in itself must become whole axes of `shape`.
  Shape strides(shape.size());
  int next = int(shape.size()) - 1;
  for (int axis = x.rank() - 1; axis >= 0;) {
    Expr unit = old[axis];
    Expr run = x.size(axis--);
    for (; axis >= 0 && (x.size(axis) == 1 || old[axis] == run * unit); --axis)
      run = run * x.size(axis);
    Expr covered = 1;
    for (; next >= 0 && (axis < 0 || covered != run || shape[next] == 1); --next) {
      strides[next] = covered * unit;
      covered = covered * shape[next];
    }
    if (axis >= 0 && covered != run)
      return std::nullopt;
  }
  return strides;
}

bool reshapeAlwaysCopies(const Val &x, const Shape &shape) {
  // It does if an axis of `shape` surely spans two axes that surely do not merge.
  Shape strides = eagerStrides(x), units = contiguousStrides(x.shape());
  Shape cuts = contiguousStrides(shape);
  int inner = -1;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (x.size(axis) == 1)
      continue;
    if (inner >= 0 && differ(x.size(axis), 1) && differ(x.size(inner), 1) &&
        differ(strides[axis], strides[inner] * x.size(inner)) &&
        std::ranges::all_of(cuts, [&](const Expr &cut) { return differ(cut, units[axis]); }))
      return true;
    inner = axis;
  }
  return false;
}

Shape eagerStrides(const Val &x) { return layoutOf(x).strides; }

Val withStrides(const Val &result, Shape strides) {
  return result.trace().memory().plan(result, std::move(strides));
}

Val laidOutLike(const Val &result, const Val &model, std::optional<MemoryFormat> format) {
  if (format && format != MemoryFormat::Preserve)
    return withStrides(result, formatStrides(result.trace(), result.shape(), *format));
  Shape strides = eagerStrides(model);
  if (result.shape() == model.shape() && isContiguous(model))
    return withStrides(result, strides);
  Shape dense = stridesInOrder(result.shape(), strideOrder(model.shape(), strides));
  bool isDense = result.shape() == model.shape() && sameStrides(model.shape(), strides, dense);
  return withStrides(result, isDense ? strides : dense);
}

} // namespace fusec
