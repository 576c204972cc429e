// Ops that work out a place for each element and scatter it there: lists of positions, and the
// gradients of ops that picked elements.
#include "../Strides.h"
#include "Families.h"
#include "Selection.h"
#include "fusec/Ops/Maths.h"

namespace fusec {
namespace {

/// Writes the `values` for which `mask` holds to the start of the vector `base`, in row-major
/// order. `bounds` says whether those that find no room are an error or are left out.
Val compact(const Val &base, const Val &values, const Val &mask, Bounds bounds) {
  Val flags = reshape(mask, {mask.numel()});
  Val places = scan(Combiner::Sum, cast(flags, narrowestType(flags.numel())), 0) - 1;
  if (bounds == Bounds::Trusted)
    flags = flags & lt(cast(places, DType::I64), base.trace().scalar(base.numel()));
  else
    flags = flags & checkIndex(places, base.numel(), flags);
  if (isAlwaysEmpty(base))
    return base;
  Grid i(base.trace(), flags.shape());
  return i.scatter(base, {i.lookUp(places, base.numel())}, reshape(values, flags.shape()), {},
                   flags);
}

Val nonzeroStatic(Trace &trace, Val x, Expr count, Val fill) {
  expectSizes(trace, {count}, "size");
  if (x.rank() == 0)
    return full(trace, {count, 0}, 0, DType::I64);
  Val flat = compact(full(trace, {count}, -1, DType::I64), iota(trace, {x.numel()}, 0), toBool(x),
                     Bounds::Trusted);
  Vals columns;
  const Shape strides = contiguousStrides(x.shape());
  for (int axis = 0; axis < x.rank(); ++axis) {
    Val steps = pointwise(ScalarOp::Div, {flat, trace.scalar(strides[axis])});
    Val coordinate = pointwise(ScalarOp::Rem, {steps, trace.scalar(x.size(axis))});
    columns.push_back(unsqueeze(where(ge(flat, 0), coordinate, fill), 1));
  }
  return cat(columns, 1);
}

Val maskedScatterBackward(Trace &trace, Val gradient, Val mask, Shape sizes) {
  expectBool(mask);
  expectSizes(trace, sizes, "sizes");
  const Shape shape = broadcastShape({gradient, mask});
  Val zeros = full(trace, {product(sizes)}, 0, gradient.type());
  return reshape(compact(zeros, expand(gradient, shape), expand(mask, shape), Bounds::Strict),
                 sizes);
}

/// How many elements of a matrix's first `rows` lie on or below the diagonal `offset`.
Expr countBelow(const Expr &rows, const Expr &columns, const Expr &offset) {
  auto twiceTriangle = [](const Expr &side) { return max(side, 0) * (max(side, 0) + 1); };
  auto twiceUnbounded = [&](const Expr &diagonal) {
    return twiceTriangle(rows + diagonal) - twiceTriangle(diagonal);
  };
  return floorDiv(twiceUnbounded(offset) - twiceUnbounded(offset - columns), 2);
}

Val triangleIndices(Trace &trace, const Expr &rows, const Expr &columns, Expr offset, DType type,
                    bool isUpper) {
  expectSizes(trace, {rows}, "row");
  expectSizes(trace, {columns}, "col");
  if (type != DType::I32 && type != DType::I64)
    trace.fail("dtype", "expected i32 or i64");
  offset = min(max(offset, -rows), columns);
  auto countIn = [&](const Expr &first) {
    return isUpper ? first * columns - countBelow(first, columns, offset - 1)
                   : countBelow(first, columns, offset);
  };
  const Expr count = max(countIn(rows), 0);
  Val indices = full(trace, {2, count}, 0, type);
  if (count == 0)
    return indices;

  Grid i(trace, {2, rows, columns});
  const Expr &row = i[1], &column = i[2];
  Expr place = isUpper ? countIn(row + 1) - columns + column : countIn(row) + column;
  Expr isInside = isUpper ? ge(column - row, offset) : le(column - row, offset);
  Val values = i.value(select(eq(i[0], 0), row, column), type);
  Coordinates target{i[0], i.lookUp(i.value(place), count)};
  return i.scatter(indices, target, values, {}, i.holds(isInside));
}

/// `indices` give each maximum's position within its channel of `x`.
Val maximaBackward(const Val &gradient, const Val &x, const Val &indices, int count) {
  expectRank(expectFloat(x), count + 1, count + 2);
  expectRank(gradient, x.rank(), x.rank());
  expect(gradient, gradient.type() == x.type(), "the dtype of self");
  auto byChannel = [&](const Val &image) {
    Shape channels(x.shape().begin(), x.shape().end() - count), shape = channels;
    shape.insert(shape.end(), image.shape().end() - count, image.shape().end());
    channels.push_back(product(std::span(shape).last(count)));
    return reshape(withShape(image, shape), channels);
  };
  Val zeros = fullLike(byChannel(x), 0);
  Val places = byChannel(withShape(expectLongIndices(indices), gradient.shape()));
  Val totals = Selection::ofElements(zeros, zeros.rank() - 1, places, Bounds::Strict)
                   .accumulate(zeros, byChannel(gradient), Combiner::Sum);
  return withFormatOf(reshape(totals, x.shape()), x);
}

} // namespace

void addPlacementOps(OpTable &ops) {
  ops.add("nonzero_static(Tensor self, *, SymInt size, int fill_value=-1)", nonzeroStatic);
  ops.add("masked_scatter_backward(Tensor grad_output, Tensor mask, SymInt[] sizes)",
          maskedScatterBackward);
  for (bool isUpper : {false, true})
    ops.add(fmt::format("tri{}_indices(int row, int col, int offset=0, *, ScalarType? dtype=None)",
                        isUpper ? 'u' : 'l'),
            [=](Trace &trace, Expr rows, Expr columns, Expr offset, std::optional<DType> type) {
              return triangleIndices(trace, rows, columns, offset, type.value_or(DType::I64),
                                     isUpper);
            });
  for (int n : {2, 3}) {
    ops.add(
        fmt::format(
            "adaptive_max_pool{}d_backward(Tensor grad_output, Tensor self, Tensor indices)", n),
        [n](Val gradient, Val x, Val indices) { return maximaBackward(gradient, x, indices, n); });
    ops.add(fmt::format("fractional_max_pool{0}d_backward(Tensor grad_output, Tensor self, "
                        "int[{0}] kernel_size, int[{0}] output_size, Tensor indices)",
                        n),
            [n](Val gradient, Val x, Arg, Arg, Val indices) {
              return maximaBackward(gradient, x, indices, n);
            });
  }
}

} // namespace fusec
