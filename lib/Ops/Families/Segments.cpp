// Reductions over runs of elements, whose lengths a tensor gives.
#include "Families.h"
#include "Selection.h"
#include "fusec/Ops/Maths.h"

namespace fusec {
namespace {

/// Where each segment starts and ends. The segments run along the last axis.
struct Segments {
  Val starts, ends;
};

Segments fromLengths(const Val &lengths, const Expr &extent, bool isTrusted) {
  Trace &trace = lengths.trace();
  const int axis = lengths.rank() - 1;
  if (!isTrusted)
    trace.assertThat(ge(lengths, 0) & eq(sum(lengths, {axis}, true), trace.scalar(extent)),
                     "the lengths must not be negative, and must add up to the size of the axis");
  Val ends = scan(Combiner::Sum, lengths, axis);
  return {ends - lengths, ends};
}

Segments fromOffsets(const Val &offsets) {
  const Expr count = offsets.size(-1) - 1;
  expect(offsets, ge(count, 0), "at least one offset");
  return {slice(offsets, offsets.rank() - 1, 0, count),
          slice(offsets, offsets.rank() - 1, 1, count)};
}

Combiner combinerNamed(Trace &trace, const std::string &name) {
  if (name == "sum" || name == "mean")
    return Combiner::Sum;
  if (name == "max" || name == "amax")
    return Combiner::Max;
  if (name == "min" || name == "amin")
    return Combiner::Min;
  if (name != "prod")
    trace.fail("reduce",
               fmt::format("expected 'sum', 'prod', 'mean', 'max' or 'min', not '{}'", name));
  return Combiner::Product;
}

Val segmentReduce(Trace &trace, Val data, std::string name, std::optional<Val> lengths,
                  std::optional<Val> indices, std::optional<Val> offsets, int64_t dim,
                  bool isTrusted, std::optional<Val> initial) {
  const Combiner combiner = combinerNamed(trace, name);
  if (indices || (!lengths && !offsets))
    trace.fail("lengths", "expected lengths or offsets, and no indices");
  expect(expectFloat(data), data.rank() > 0, "at least one axis");
  const int axis = axisOf(data, dim, "axis");
  Val bounds = expectIndices(offsets ? *offsets : *lengths);
  expectRank(bounds, axis + 1, axis + 1);
  Shape rows(data.shape().begin(), data.shape().begin() + axis + 1);
  Shape shape = rows;
  shape.back() = bounds.size(axis);
  bounds = cast(withShape(bounds, shape), DType::I64);
  const auto [starts, ends] =
      offsets ? fromOffsets(bounds) : fromLengths(bounds, data.size(axis), isTrusted);

  Val positions = iota(trace, rows, axis);
  Val numbers = trace.call("searchsorted", {ends, positions}, {{"right", true}});
  Val isInside = lt(numbers, trace.scalar(ends.size(axis)));
  isInside = isInside & ge(positions, takeAlong(starts, axis, numbers));

  Val wide = widen(data);
  const DType type = wide.type();
  shape = data.shape();
  shape[axis] = ends.size(axis);
  Val start = initial ? cast(*initial, data.type()) : Val(identity(combiner, {&type, 1})[0]);
  Val totals = full(trace, shape, start, type);
  auto spread = [&](const Val &x, const Shape &to) { return broadcastInDim(x, to, allAxes(x)); };
  totals = Selection::ofElements(totals, axis, spread(numbers, data.shape()), Bounds::Trusted,
                                 spread(isInside, data.shape()))
               .write(totals, wide, combiner);
  if (name == "mean") {
    Val counts = spread(ends - starts, shape);
    totals = totals / (initial ? maximum(counts, 1) : counts);
  }
  return narrowTo(totals, data.type());
}

} // namespace

void addSegmentOps(OpTable &ops) {
  ops.add("segment_reduce(Tensor data, str reduce, *, Tensor? lengths=None, Tensor? indices=None, "
          "Tensor? offsets=None, int axis=0, bool unsafe=False, Scalar? initial=None)",
          segmentReduce);
}

} // namespace fusec
