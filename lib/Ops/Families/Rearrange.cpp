// Ops that repeat a tensor's elements or change their order.
#include "../Strides.h"
#include "Families.h"

namespace fusec {
namespace {

using Dims = std::vector<int64_t>;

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

void addRearrangingOps(OpTable &ops) {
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
