// Views of part of a tensor.
#include "Families.h"
#include "Selection.h"
#include "fusec/Ops/Memory.h"

#include <algorithm>

namespace fusec {
namespace {

/// Bounds and steps beyond this stand for infinity, as exported graphs' 2^63 - 1 does.
constexpr int64_t farthest = int64_t(1) << 48;

/// An axis of a tensor that must have one.
int properAxis(const Val &x, int64_t dim) {
  expect(x, x.rank() > 0, "at least one axis");
  return axisOf(x, dim);
}

/// A position that counts from the end if it is negative.
Expr wrap(const Expr &position, const Expr &size) {
  if (position.isConstant() && position.constantTerm() >= farthest)
    return size;
  if (position.isConstant() && position.constantTerm() <= -farthest)
    return -1;
  return position + lt(position, 0) * size;
}

Val sliceLikePython(const Val &x, int64_t dim, const std::optional<Expr> &start,
                    const std::optional<Expr> &end, Expr step) {
  int axis = properAxis(x, dim);
  const Expr &size = x.size(axis);
  x.trace().require(gt(step, 0), "step", "the step must be positive");
  Expr first = max(wrap(start.value_or(0), size), 0);
  Expr last = end ? min(wrap(*end, size), size) : size;
  Expr span = max(last - first, 0);
  if (step.isConstant() && step.constantTerm() >= farthest)
    return slice(x, axis, first, min(span, 1));
  return slice(x, axis, first, ceilDiv(span, step), step);
}

Vals splitInto(const Val &x, int axis, const Shape &lengths) {
  Vals pieces;
  Expr start = 0;
  for (const Expr &length : lengths) {
    pieces.push_back(slice(x, axis, start, length));
    start = start + length;
  }
  return pieces;
}

/// The number of results. If `count` is symbolic or implausibly large, the number of names that the
/// graph gives them decides, and `count` must equal it.
int64_t resultCount(const Val &x, const Expr &count) {
  auto wanted = int64_t(x.trace().wantedResults());
  constexpr int64_t plausible = 1 << 12;
  if (count.isConstant() && count.constantTerm() <= plausible)
    return count.constantTerm();
  if (wanted > 0)
    expect(x, eq(count, wanted), fmt::format("{} pieces, as there are results", wanted));
  return wanted;
}

/// `count` pieces of `length`, but for the last, which has the rest.
Vals splitEvenly(const Val &x, int axis, const Expr &length, int64_t count) {
  Shape lengths(count, length);
  if (count > 0)
    lengths.back() = x.size(axis) - length * (count - 1);
  return splitInto(x, axis, lengths);
}

void expectFixedCount(const Val &x, const Expr &count) {
  expect(x, count.isConstant(), "an axis whose size fixes the number of results at compile time");
}

Vals split(const Val &x, const Expr &length, int64_t dim) {
  int axis = properAxis(x, dim);
  const Expr &size = x.size(axis);
  expectSizes(x.trace(), {length}, "split_size");
  std::optional<Expr> whole = length == 0 ? std::nullopt : exactDiv(size, length);
  if (whole && whole->isConstant())
    return splitEvenly(x, axis, length, resultCount(x, max(*whole, 1)));
  x.trace().require(gt(length, 0) || eq(size, 0), "split_size", "only an empty axis splits by 0");
  Expr count = max(ceilDiv(size, max(length, 1)), 1);
  if (length.isConstant())
    expectFixedCount(x, count);
  return splitEvenly(x, axis, length, resultCount(x, count));
}

Vals chunk(const Val &x, int64_t chunks, int64_t dim) {
  int axis = properAxis(x, dim);
  if (chunks < 1)
    x.trace().fail("chunks", "expected at least one chunk");
  const Expr &size = x.size(axis);
  Expr length = ceilDiv(size, chunks);
  Expr count =
      length * chunks == size ? chunks : select(eq(size, 0), chunks, ceilDiv(size, max(length, 1)));
  return splitEvenly(x, axis, length, resultCount(x, count));
}

Val diagonal(const Val &x, const Expr &offset, int64_t dim1, int64_t dim2) {
  int rows = axisOf(x, dim1, "dim1"), columns = axisOf(x, dim2, "dim2");
  if (rows == columns)
    x.trace().fail("dim2", "the two axes must differ");
  Expr firstRow = max(-offset, 0), firstColumn = max(offset, 0);
  Layout own = layoutOf(x);
  Layout layout{{}, own.offset + firstRow * own.strides[rows] + firstColumn * own.strides[columns]};
  IndexMap map{{}, Coordinates(x.rank())};
  for (int axis : allAxes(x)) {
    if (axis == rows || axis == columns)
      continue;
    map.source[axis] = Expr::index(axisFamily, int(map.shape.size()), x.size(axis));
    map.shape.push_back(x.size(axis));
    layout.strides.push_back(own.strides[axis]);
  }
  map.shape.push_back(max(min(x.size(rows) - firstRow, x.size(columns) - firstColumn), 0));
  layout.strides.push_back(own.strides[rows] + own.strides[columns]);
  Expr along = axisIndices(map.shape).back();
  map.source[rows] = firstRow + along;
  map.source[columns] = firstColumn + along;
  return x.trace().memory().view(x, map, layout);
}

Val unfold(const Val &x, int64_t dim, const Expr &size, const Expr &step) {
  Trace &trace = x.trace();
  int axis = axisOf(x, dim, "dimension");
  Expr length = x.rank() ? x.size(axis) : 1;
  trace.require(gt(step, 0), "step", "the step must be positive");
  trace.require(ge(size, 0) && le(size, length), "size",
                fmt::format("a window must have from 0 to {} elements", toString(length)));
  if (x.rank() == 0)
    return slice(unsqueeze(x, 0), 0, 0, size);
  IndexMap map{x.shape()};
  map.shape[axis] = floorDiv(length - size, step) + 1;
  map.shape.push_back(size);
  map.source = axisIndices(map.shape);
  map.source[axis] = map.source[axis] * step + map.source.back();
  map.source.pop_back();
  Layout layout = layoutOf(x);
  layout.strides.push_back(layout.strides[axis]);
  layout.strides[axis] = layout.strides[axis] * step;
  return trace.memory().view(x, map, layout);
}

/// A view whose place depends on data, so it is read by a gather and written by a scatter.
Val narrowAtTensor(const Val &x, int axis, const Val &start, const Expr &length) {
  Trace &trace = x.trace();
  const Expr &size = x.size(axis);
  expect(start, start.rank() == 0 && isInteger(start.type()), "a 0-d integer tensor");
  trace.require(ge(length, 0) && le(length, size), "length",
                fmt::format("expected a length from 0 to {}", toString(size)));
  Val first = cast(start, DType::I64);
  first = where(lt(first, 0), first + trace.scalar(size), first);
  Expr starts = size - length + 1;
  Val isInside = checkIndex(first, starts);
  Shape shape = x.shape();
  shape[axis] = length;
  Grid i(trace, shape);
  Coordinates place = i.coordinates();
  place[axis] = place[axis] + i.lookUp(first, starts);
  bool zeroesErrors = trace.options.indexErrors == IndexErrors::Flag;
  Reinterpretation step{[=](const Val &parent) {
                          Val part = i.read(parent, place);
                          return zeroesErrors ? where(isInside, part, false) : part;
                        },
                        [=](const Val &parent, const Val &part) {
                          return i.scatter(parent, place, part, {}, isInside);
                        }};
  return trace.memory().view(x, step, layoutOf(x));
}

void addSplits(OpTable &ops) {
  ops.add("split.Tensor(Tensor(a) self, SymInt split_size, int dim=0) -> Tensor[]",
          [](Val x, Expr length, int64_t dim) { return split(x, length, dim); });
  ops.add({"split.sizes(Tensor(a) self, SymInt[] split_size, int dim=0) -> Tensor[]",
           "split(Tensor(a) self, int[] split_sizes, int dim=0) -> Tensor[]",
           "split_with_sizes(Tensor(a) self, SymInt[] split_sizes, int dim=0) -> Tensor[]"},
          [](Val x, Shape lengths, int64_t dim) {
            int axis = properAxis(x, dim);
            expectSizes(x.trace(), lengths, "split_sizes");
            Expr total = dot(lengths, Shape(lengths.size(), 1));
            expect(x, eq(total, x.size(axis)),
                   fmt::format("the sizes' sum, {}, on axis {}", toString(total), axis));
            return splitInto(x, axis, lengths);
          });
  ops.add("chunk(Tensor(a) self, int chunks, int dim=0) -> Tensor[]",
          [](Val x, int64_t chunks, int64_t dim) { return chunk(x, chunks, dim); });
  ops.add("unbind.int(Tensor(a) self, int dim=0) -> Tensor[]", [](Val x, int64_t dim) {
    int axis = properAxis(x, dim);
    expectFixedCount(x, x.size(axis));
    Vals pieces(resultCount(x, x.size(axis)));
    for (size_t i = 0; i < pieces.size(); ++i)
      pieces[i] = selectAt(x, axis, int64_t(i));
    return pieces;
  });
}

} // namespace

void addSliceOps(OpTable &ops) {
  using Bound = std::optional<Expr>;
  ops.add("slice.Tensor(Tensor(a) self, int dim=0, SymInt? start=None, SymInt? end=None, "
          "SymInt step=1)",
          [](Val x, int64_t dim, Bound start, Bound end, Expr step) {
            return sliceLikePython(x, dim, start, end, step);
          });
  ops.add("prims.slice_in_dim(Tensor(a) a, SymInt start_index, SymInt limit_index, "
          "SymInt stride=1, int axis=0)",
          [](Val x, Expr start, Expr end, Expr step, int64_t dim) {
            return sliceLikePython(x, dim, start, end, step);
          });
  ops.add("prims.slice(Tensor(a) a, SymInt[] start_indices, SymInt[] limit_indices, "
          "SymInt[]? strides=None)",
          [](Val x, Shape starts, Shape ends, std::optional<Shape> strides) {
            Shape steps = strides.value_or(Shape(starts.size(), 1));
            for (const Shape *list : {&starts, &ends, &steps})
              expectRank(x, int(list->size()), int(list->size()));
            for (int axis : allAxes(x))
              x = sliceLikePython(x, axis, starts[axis], ends[axis], steps[axis]);
            return x;
          });
  ops.add("narrow(Tensor(a) self, int dim, SymInt start, SymInt length)",
          [](Trace &trace, Val x, int64_t dim, Expr start, Expr length) {
            int axis = properAxis(x, dim);
            expectSizes(trace, {length}, "length");
            Expr first = wrap(start, x.size(axis));
            trace.require(ge(first, 0) && le(first + length, x.size(axis)), "start",
                          fmt::format("{} elements from {} do not fit axis {} of {}",
                                      toString(length), toString(start), axis, describe(x)));
            return slice(x, axis, first, length);
          });
  ops.add("narrow.Tensor(Tensor(a) self, int dim, Tensor start, SymInt length)",
          [](Val x, int64_t dim, Val start, Expr length) {
            return narrowAtTensor(x, properAxis(x, dim), start, length);
          });
  ops.add("select.int(Tensor(a) self, int dim, SymInt index)", [](Val x, int64_t dim, Expr index) {
    int axis = properAxis(x, dim);
    Expr position = wrap(index, x.size(axis));
    x.trace().require(ge(position, 0) && lt(position, x.size(axis)), "index",
                      fmt::format("the index {} is out of range for axis {} of {}", toString(index),
                                  axis, describe(x)));
    return selectAt(x, axis, position);
  });
  ops.add("diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1)",
          [](Val x, Expr offset, int64_t a, int64_t b) { return diagonal(x, offset, a, b); });
  ops.add("unfold(Tensor(a) self, int dimension, int size, int step)",
          [](Val x, int64_t dim, Expr size, Expr step) { return unfold(x, dim, size, step); });
  addSplits(ops);
}

} // namespace fusec
