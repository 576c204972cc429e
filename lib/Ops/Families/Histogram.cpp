// Histograms with bins of one width, in the arithmetic of PyTorch's CUDA kernel.
#include "Families.h"
#include "Selection.h"
#include "fusec/Ops/Maths.h"

#include <cmath>

namespace fusec {
namespace {

/// Up to this many pairs of an element and a bin, comparing all is cheaper than atomics, which
/// need a launch that zeroes the bins.
constexpr int64_t mostCompared = 1 << 22;

/// The range of the bins. Equal bounds stand for that of the data, or if it is a point, for 1 on
/// either side of it.
std::pair<Val, Val> rangeOfBins(const Val &x, Val low, Val high) {
  Trace &trace = x.trace();
  std::optional<double> first = low.constant(), last = high.constant();
  if (first && last && *first != *last) {
    if (!std::isfinite(*first) || !std::isfinite(*last))
      trace.fail(std::isfinite(*first) ? "max" : "min", "expected a finite number");
    if (*first > *last)
      trace.fail("max", "expected at least 'min'");
    return {low, high};
  }
  Val followsData = eq(low, high) & trace.truth(gt(x.numel(), 0));
  low = where(followsData, reduce(Combiner::Min, x, {0}), low);
  high = where(followsData, reduce(Combiner::Max, x, {0}), high);
  Val margin = cast(eq(low, high), x.type());
  low = low - margin;
  high = high + margin;
  Val isOrdered = lt(low, high);
  trace.assertThat(isOrdered & isFinite(low) & isFinite(high), "the range is empty or not finite");
  return {low, high};
}

/// How many elements of the vector `bin` name each of `bins`, among those where `counts` holds.
Val countEach(const Val &bin, const Val &counts, int64_t bins) {
  Trace &trace = bin.trace();
  DType type = narrowestType(bin.numel());
  if (atHints(bin.numel()) <= mostCompared / bins) {
    Grid i(trace, {bins, 1});
    return sum(cast(eq(bin, i.value(i[0], bin.type())) & counts, type), {1});
  }
  Grid i(trace, bin.shape());
  Val zeros = full(trace, {bins}, 0, type);
  return i.scatter(zeros, {i.lookUp(bin, bins)}, cast(1, type), Combiner::Sum, counts);
}

Val histogram(Trace &trace, Val input, int64_t bins, Val least, Val most) {
  DType type = input.type();
  expect(input, isInteger(type) || type == DType::F32 || type == DType::F64,
         "f32, f64 or an integer dtype");
  if (bins <= 0)
    trace.fail("bins", "expected at least 1");
  DType wide = isFloat(type) ? type : DType::I64;
  Val x = cast(reshape(input, {input.numel()}), wide);
  least = cast(expectReal(least), wide);
  auto [low, high] = rangeOfBins(x, least, cast(expectReal(most), wide));

  Val isInside = ge(x, low);
  isInside = isInside & le(x, high);
  Val stretched = (x - low) * bins, width = high - low;
  Val place = isFloat(type) ? stretched / width : floorDivide(stretched, width);
  // The last bin includes its upper edge.
  Val bin = minimum(cast(where(isInside, place, 0), narrowestType(bins)), bins - 1);
  return cast(countEach(bin, isInside, bins), type);
}

} // namespace

void addHistogramOps(OpTable &ops) {
  ops.add("histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0)", histogram);
}

} // namespace fusec
