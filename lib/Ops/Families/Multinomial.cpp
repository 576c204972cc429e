// Draws of categories by their weights, which need not sum to 1.
#include "Families.h"
#include "Random.h"
#include "Selection.h"
#include "fusec/Ops/Maths.h"

#include <cmath>

namespace fusec {
namespace {

constexpr int categoryBits = 24;

/// `best` has a value for each row, which is NaN or infinite if any weight is invalid.
void checkWeights(const Val &best, double whenAllZero) {
  Trace &trace = best.trace();
  trace.assertThat(lt(best, infinity), "expected no weight to be infinite, NaN or negative");
  trace.assertThat(ne(best, whenAllZero), "expected a positive weight in each row");
}

/// Exponential variates. All 32 bits of a word count, since a rare category needs one near 0.
Val exponentials(Trace &trace, const Shape &shape) {
  Val words = cast(randomBits(trace, shape), DType::I64) & 0xffffffffLL;
  Val unit = (cast(words, DType::F32) + 0.5) * 0x1p-32;
  return -log1p(-minimum(unit, 1 - 0x1p-24));
}

/// The Gumbel-max trick: the order of these scores is that of draws without replacement.
Val withoutReplacement(const Val &weights, const Expr &count) {
  Trace &trace = weights.trace();
  const int axis = weights.rank() - 1;
  Val scores = cast(log(weights), DType::F32) - log(exponentials(trace, weights.shape()));
  Vals best = count == 1
                  ? reduce(Combiner::ArgMax, {scores, positionsAlong(scores, axis)}, {axis}, true)
                  : trace.callMany("topk", {scores, trace.scalar(count)});
  checkWeights(selectAt(best[0], axis, 0), -infinity);
  return cast(best[1], DType::I64);
}

/// Searches the running sums of the weights. As integers those are exact, so that no rounding gives
/// a chance to a weight of 0.
Val withReplacement(const Val &weights, const Expr &count) {
  Trace &trace = weights.trace();
  const int axis = weights.rank() - 1;
  Val largest = reduce(Combiner::Max, where(lt(weights, 0), notANumber, weights), {axis}, true);
  checkWeights(largest, 0);
  Val shares = cast(weights / largest * std::ldexp(1.0, 62 - categoryBits), DType::I64);
  Val sums = scan(Combiner::Sum, shares, axis);

  Shape shape = weights.shape();
  shape[axis] = count;
  Val words = randomLongs(trace, shape);
  Val total = expand(slice(sums, axis, weights.size(axis) - 1, 1), shape);
  Val draws = pointwise(ScalarOp::MulHighUnsigned, {words, total});
  return trace.call("searchsorted", {sums, draws}, {{"right", true}});
}

Val multinomial(Trace &trace, Val self, Expr count, bool replaces) {
  expectRank(expectFloat(self), 1, 2);
  const Expr &categories = self.size(-1);
  expect(self, ge(categories, 1) && le(categories, 1 << categoryBits), "from 1 to 2^24 categories");
  trace.require(ge(count, 1), "num_samples", "expected at least one sample");
  if (!replaces)
    trace.require(le(count, categories), "num_samples",
                  fmt::format("expected at most {} samples without replacement, not {}",
                              toString(categories), toString(count)));
  return replaces && count != 1 ? withReplacement(widen(self), count)
                                : withoutReplacement(widen(self), count);
}

} // namespace

void addMultinomialOps(OpTable &ops) {
  ops.add("multinomial(Tensor self, SymInt num_samples, bool replacement=False, *, "
          "Generator? generator=None)",
          multinomial);
}

} // namespace fusec
