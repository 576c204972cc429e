// Searches for values in a tensor. Binary searches are unrolled into gathers.
#include "Families.h"
#include "Selection.h"
#include "fusec/Ops/Maths.h"

#include <bit>

namespace fusec {
namespace {

/// Where each of `values` would go along the last axis of `sorted`, which has their leading axes
/// or none. It probes what PyTorch does, so that NaNs in the sequence lead to the same place.
Val bisect(const Val &sorted, const Val &values, bool goesAfterEquals) {
  Trace &trace = sorted.trace();
  const Expr &length = sorted.size(-1);
  int64_t longest = length.range().max;
  if (longest == Interval::infinity) {
    longest = INT32_MAX;
    expect(sorted, le(length, longest), "fewer than 2^31 elements along the last axis");
  }
  DType type = longest <= INT32_MAX ? DType::I32 : DType::I64;

  Val start = full(trace, values.shape(), 0, type);
  Val end = full(trace, values.shape(), trace.scalar(length), type);
  for (int steps = int(std::bit_width(uint64_t(longest))); steps > 0; --steps) {
    Val middle = start + ((end - start) >> 1);
    Val probe = sorted.rank() == 1
                    ? Selection::ofSlices(sorted, 0, middle, Bounds::Trusted).read(sorted)
                    : takeAlong(sorted, sorted.rank() - 1, middle);
    Val staysLeft = eq(start, end) | (goesAfterEquals ? gt(probe, values) : ge(probe, values));
    start = where(staysLeft, start, middle + 1);
    end = where(staysLeft, middle, end);
  }
  return start;
}

Val search(const Val &sorted, Val values, bool wantsInt32, bool goesAfterEquals) {
  DType type = resultType({expectNotBool(expectReal(sorted)), expectReal(values)},
                          sorted.trace().defaultType);
  values = cast(values, type);
  expect(sorted, sorted.rank() > 0, "at least one axis");
  if (sorted.rank() > 1) {
    expectRank(values, sorted.rank(), sorted.rank());
    Shape shape = sorted.shape();
    shape.back() = values.size(-1);
    values = withShape(values, shape);
  }
  return cast(bisect(cast(sorted, type), values, goesAfterEquals),
              wantsInt32 ? DType::I32 : DType::I64);
}

Val searchSorted(Trace &trace, Val sorted, Val values, bool wantsInt32, bool right,
                 std::optional<std::string> side, std::optional<Val> sorter) {
  if (side && side != "left" && side != "right")
    trace.fail("side", fmt::format("expected 'left' or 'right', not '{}'", *side));
  if (side == "left" && right)
    trace.fail("side", "'left' contradicts right=True");
  if (sorter) {
    Val order = withShape(expectLongIndices(*sorter), sorted.shape());
    sorted = Selection::ofElements(sorted, axisOf(sorted, -1), order, Bounds::Strict).read(sorted);
  }
  return search(sorted, values, wantsInt32, right || side == "right");
}

/// Up to this many candidates, comparing with each is cheaper than sorting them.
constexpr int64_t mostCompared = 512;

Val isIn(Val elements, Val candidates) {
  Trace &trace = elements.trace();
  DType type =
      resultType({expectNotBool(expectReal(elements)), expectNotBool(expectReal(candidates))},
                 trace.defaultType);
  elements = widen(cast(elements, type));
  candidates = widen(reshape(cast(candidates, type), {candidates.numel()}));
  if (atHints(candidates.numel()) <= mostCompared)
    return reduce(Combiner::Max, eq(unsqueeze(elements, elements.rank()), candidates),
                  {elements.rank()});

  // NaN sorts last, but would mislead the search.
  Val sorted = trace.callMany("sort", {candidates})[0];
  Val ordered = isFloat(type) ? where(isNan(sorted), infinity, sorted) : sorted;
  Val place = bisect(ordered, elements, false);
  Val found = Selection::ofSlices(sorted, 0, place, Bounds::Trusted).read(sorted);
  return lt(place, trace.scalar(sorted.numel())) & eq(found, elements);
}

} // namespace

void addSearchOps(OpTable &ops) {
  for (const char *operands : {"Tensor_Tensor(Tensor elements, Tensor test_elements",
                               "Tensor_Scalar(Tensor elements, Scalar test_element",
                               "Scalar_Tensor(Scalar element, Tensor test_elements"})
    ops.add(fmt::format("isin.{}, *, bool assume_unique=False, bool invert=False)", operands),
            [](Val x, Val candidates, Arg, bool inverts) {
              Val isFound = isIn(x, candidates);
              return withStrides(inverts ? ~isFound : isFound, contiguousStrides(x.shape()));
            });
  for (const char *kind : {"Tensor", "Scalar"}) {
    ops.add(
        fmt::format("searchsorted.{0}(Tensor sorted_sequence, {0} self, *, bool out_int32=False, "
                    "bool right=False, str? side=None, Tensor? sorter=None)",
                    kind),
        searchSorted);
    ops.add(fmt::format("bucketize.{0}({0} self, Tensor boundaries, *, bool out_int32=False, "
                        "bool right=False)",
                        kind),
            [](Val values, Val boundaries, bool wantsInt32, bool right) {
              expectRank(boundaries, 1, 1);
              return search(boundaries, values, wantsInt32, right);
            });
  }
}

} // namespace fusec
