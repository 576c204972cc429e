// Ops that lay a tensor's elements out anew: joining, padding, repeating, flipping and rolling.
#include "../Strides.h"
#include "Families.h"

#include <algorithm>
#include <utility>

namespace fusec {
namespace {

using Dims = std::vector<int64_t>;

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

/// The shape of `x` after `amounts`, which come in pairs from the last axis backwards.
Shape paddedShape(const Val &x, const Shape &amounts) {
  if (amounts.size() % 2 != 0 || std::ssize(amounts) > 2 * x.rank())
    x.trace().fail(
        "pad", fmt::format("expected a pair of amounts for at most each axis of {}", describe(x)));
  Shape shape = x.shape();
  for (size_t k = 0; k < amounts.size(); ++k)
    shape.rbegin()[k / 2] = shape.rbegin()[k / 2] + amounts[k];
  expectSizes(x.trace(), shape, "pad");
  return shape;
}

Val padWithConstant(const Val &x, const Shape &amounts, const Val &value) {
  Grid i(x.trace(), paddedShape(x, amounts));
  Coordinates source = i.coordinates();
  for (size_t k = 0; k < amounts.size(); k += 2)
    source.rbegin()[k / 2] = source.rbegin()[k / 2] - amounts[k];
  return withFormatOf(i.readOr(x, source, value), x);
}

/// Where a padding mode reads for `position`, which counts from the first element of the axis.
Expr paddingSource(const Val &x, const std::string &mode, const Expr &position, const Expr &size,
                   const Expr &before, const Expr &after) {
  Expr widest = max(before, after), last = size - 1;
  if (mode == "reflect") {
    expect(x, lt(widest, size), "axes that are longer than their padding");
    Expr mirrored = max(position, -position);
    return min(mirrored, 2 * last - mirrored);
  }
  if (mode == "replicate") {
    expect(x, gt(size, 0), "axes that are not empty");
    return min(max(position, 0), last);
  }
  if (mode != "circular")
    x.trace().fail(
        "mode", fmt::format("expected constant, reflect, replicate or circular, not '{}'", mode));
  Expr first = max(-before, 0), kept = size - first - max(-after, 0);
  expect(x, le(widest, kept), "axes that are at least as long as their padding");
  return first + mod(position - first, kept);
}

Val pad(const Val &x, const Shape &amounts, const std::string &mode,
        const std::optional<Val> &value) {
  if (mode == "constant")
    return padWithConstant(x, amounts, value.value_or(0));
  if (value && value->constant() != 0)
    x.trace().fail("value", "only the mode 'constant' takes a value");
  Grid i(x.trace(), paddedShape(x, amounts));
  Coordinates source = i.coordinates();
  for (int k = 0, axis = x.rank() - 1; k < int(amounts.size()); k += 2, --axis)
    source[axis] =
        paddingSource(x, mode, i[axis] - amounts[k], x.size(axis), amounts[k], amounts[k + 1]);
  return i.read(x, source);
}

/// Sums the gradients of each element's copies along one axis, which had `size` elements.
Val gatherCopies(const Val &gradient, int axis, bool isReflected, const Expr &size,
                 const Expr &before) {
  Shape shape = gradient.shape();
  const Expr length = std::exchange(shape[axis], size), last = size - 1;
  Grid i(gradient.trace(), shape);
  auto copyAt = [&](const Expr &position) {
    Coordinates source = i.coordinates();
    source[axis] = before + position;
    return i.readOr(gradient, source, 0);
  };
  auto within = [&](const Expr &position) { return min(max(before + position, 0), length); };
  auto margin = [&](const Expr &from, const Expr &to) {
    return sum(slice(gradient, axis, from, to - from), {axis}, true);
  };
  Val left = isReflected ? copyAt(-i[axis]) : margin(0, within(0));
  Val right = isReflected ? copyAt(2 * last - i[axis]) : margin(within(size), length);
  // Reflection copies all but the element at an end, and replication that one alone.
  auto isCopied = [&](const Expr &end) {
    return i.holds(isReflected ? ne(i[axis], end) : eq(i[axis], end));
  };
  Val total = copyAt(i[axis]);
  total = total + where(isCopied(0), left, 0);
  return total + where(isCopied(last), right, 0);
}

Val padBackward(const Val &gradient, const Val &x, const Shape &amounts, const std::string &mode) {
  expect(gradient, gradient.type() == x.type(), "the dtype of self");
  Val total = widen(withShape(gradient, pad(x, amounts, mode, {}).shape()));
  for (int k = 0, axis = x.rank() - 1; k < int(amounts.size()); k += 2, --axis)
    total = gatherCopies(total, axis, mode == "reflect", x.size(axis), amounts[k]);
  return narrowTo(total, x.type());
}

void expectPadding(const Val &x, const Shape &amounts, int count) {
  expectRank(x, count + 1, count + 2);
  expect(x, gt(x.size(-count - 1), 0), "at least one channel");
  if (std::ssize(amounts) != 2 * count)
    x.trace().fail("padding", fmt::format("expected {} amounts", 2 * count));
}

/// The op that pads `count` spatial axes in one mode, and its gradient.
void addPadding(OpTable &ops, const char *name, const char *mode, int count) {
  ops.add(fmt::format("{}_pad{}d(Tensor self, SymInt[{}] padding)", name, count, 2 * count),
          [=](Val x, Shape amounts) {
            expectPadding(x, amounts, count);
            return pad(x, amounts, mode, {});
          });
  ops.add(fmt::format("{}_pad{}d_backward(Tensor grad_output, Tensor self, SymInt[{}] padding)",
                      name, count, 2 * count),
          [=](Val gradient, Val x, Shape amounts) {
            expectPadding(x, amounts, count);
            return padBackward(gradient, x, amounts, mode);
          });
}

Val repeat(const Val &x, const Shape &counts) {
  expectRank(x, 0, int(counts.size()));
  expectSizes(x.trace(), counts, "repeats");
  Shape shape = counts;
  for (int axis = -x.rank(); axis < 0; ++axis)
    shape.end()[axis] = shape.end()[axis] * x.size(axis);
  Grid i(x.trace(), shape);
  Coordinates source;
  for (int axis = -x.rank(); axis < 0; ++axis)
    source.push_back(mod(i[axis], x.size(axis)));
  return i.read(x, source);
}

Val repeatEach(Val x, const Expr &count, std::optional<int64_t> dim,
               const std::optional<Expr> &length) {
  Trace &trace = x.trace();
  expectSizes(trace, {count}, "repeats");
  if (!dim)
    x = reshape(x, {x.numel()});
  int axis = axisOf(x, dim.value_or(0));
  Shape shape = x.shape();
  Expr repeated = x.size(axis) * count;
  shape[axis] = repeated;
  trace.require(eq(length.value_or(repeated), repeated), "output_size",
                fmt::format("the result has {} elements on that axis", toString(repeated)));
  Grid i(trace, shape);
  Coordinates source = i.coordinates();
  source[axis] = floorDiv(i[axis], count);
  return i.read(x, source);
}

/// Each position of `counts`, as often as it says: the number of runs that have ended so far.
Val runIndices(const Val &counts, const std::optional<Expr> &length) {
  Trace &trace = counts.trace();
  expect(counts, counts.rank() == 1 && isInteger(counts.type()), "a vector of integers");
  if (!length)
    trace.fail("repeats",
               "the result's size depends on data; give 'output_size' or an integer count");
  expectSizes(trace, {*length}, "output_size");
  Val wide = cast(counts, DType::I64), total = trace.scalar(*length);
  trace.assertThat(ge(wide, 0) & eq(sum(wide, {0}), total),
                   "the counts must not be negative, and must add up to 'output_size'");
  Val ends = scan(Combiner::Sum, wide, 0);
  Grid run(trace, counts.shape());
  Expr end = run.lookUp(ends, *length + 1);
  Val ended = run.scatter(full(trace, {*length + 1}, 0, DType::I64), {end}, cast(1, DType::I64),
                          Combiner::Sum);
  return cast(scan(Combiner::Sum, slice(ended, 0, 0, *length), 0), counts.type());
}

Val repeatByCounts(Val x, const Val &counts, std::optional<int64_t> dim,
                   const std::optional<Expr> &length) {
  if (!dim)
    x = reshape(x, {x.numel()});
  int axis = axisOf(x, dim.value_or(0));
  Val indices = runIndices(expand(counts, {x.size(axis)}), length);
  return x.trace().call("index_select", {x, axis, indices});
}

Val roll(const Val &x, const Shape &shifts, const Dims &dims) {
  if (dims.empty() && shifts.size() == 1)
    return reshape(roll(reshape(x, {x.numel()}), shifts, {0}), x.shape());
  if (shifts.empty() || shifts.size() != dims.size())
    x.trace().fail("shifts", "expected one shift for each axis in 'dims'");
  Grid i(x.trace(), x.shape());
  Coordinates source = i.coordinates();
  for (size_t k = 0; k < dims.size(); ++k) {
    int axis = axisOf(x, dims[k], "dims");
    const Expr &size = x.size(axis);
    source[axis] = mod(source[axis] - shifts[k], size);
  }
  return i.read(x, source);
}

} // namespace

void addPadCatOps(OpTable &ops) {
  ops.add({"cat(Tensor[] tensors, int dim=0)", "prims.cat(Tensor[] tensors, int dim)"},
          [](Trace &trace, Vals pieces, int64_t dim) { return concatenate(trace, pieces, dim); });
  ops.add("stack(Tensor[] tensors, int dim=0)", [](Trace &trace, Vals pieces, int64_t dim) {
    Shape shape = pieces.empty() ? Shape() : pieces[0].shape();
    int axis = axisAmong(trace, int(shape.size()) + 1, dim);
    for (Val &piece : pieces)
      piece = unsqueeze(withShape(piece, shape), axis);
    return concatenate(trace, pieces, axis);
  });

  ops.add("constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0)",
          [](Val x, Shape amounts, Val value) { return padWithConstant(x, amounts, value); });
  ops.add("pad(Tensor self, SymInt[] pad, str mode=\"constant\", float? value=None)",
          [](Val x, Shape amounts, std::string mode, std::optional<Val> value) {
            return pad(x, amounts, mode, value);
          });

  for (int count : {1, 2, 3}) {
    addPadding(ops, "reflection", "reflect", count);
    addPadding(ops, "replication", "replicate", count);
  }

  ops.add("repeat(Tensor self, SymInt[] repeats)",
          [](Val x, Shape counts) { return repeat(x, counts); });
  ops.add("repeat_interleave.self_int(Tensor self, SymInt repeats, int? dim=None, *, "
          "SymInt? output_size=None)",
          [](Val x, Expr count, std::optional<int64_t> dim, std::optional<Expr> length) {
            return repeatEach(x, count, dim, length);
          });
  ops.add("repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *, "
          "SymInt? output_size=None)",
          [](Val x, Val counts, std::optional<int64_t> dim, std::optional<Expr> length) {
            return repeatByCounts(x, counts, dim, length);
          });
  ops.add("repeat_interleave.Tensor(Tensor repeats, *, SymInt? output_size=None)",
          [](Val counts, std::optional<Expr> length) { return runIndices(counts, length); });

  ops.add({"flip(Tensor self, int[] dims)", "prims.rev(Tensor a, int[] dims)"},
          [](Val x, Dims dims) { return laidOutLike(flip(x, axesOf(x, dims, "dims")), x); });
  ops.add("roll(Tensor self, SymInt[1] shifts, int[1] dims=[])",
          [](Val x, Shape shifts, Dims dims) { return roll(x, shifts, dims); });
}

} // namespace fusec
