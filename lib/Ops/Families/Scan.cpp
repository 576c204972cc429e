// Running sums, products and extremes along an axis.
#include "Families.h"
#include "Selection.h"
#include "fusec/Ops/Maths.h"

namespace fusec {
namespace {

Val accumulate(Combiner combiner, const Val &x, int64_t dim, std::optional<DType> asked) {
  DType type = asked.value_or(isInexact(x.type()) ? x.type() : DType::I64);
  return narrowTo(scan(combiner, cast(x, type), axisOf(x, dim)), type);
}

Vals runningExtreme(Combiner combiner, const Val &x, int64_t dim) {
  int axis = axisOf(expectReal(x), dim);
  if (x.rank() == 0)
    return {x, full(x.trace(), {}, 0, DType::I64)};
  Vals best = scan(combiner, {x, positionsAlong(x, axis)}, axis);
  return {narrowTo(best[0], x.type()), cast(best[1], DType::I64)};
}

Val logCumSumExp(Val x, int64_t dim) {
  int axis = axisOf(expectInexact(x), dim);
  if (!isComplex(x.type()))
    return scan(Combiner::LogAddExp, x, axis);
  Vals parts = scan(Combiner::ComplexLogAddExp, {real(x), imag(x)}, axis);
  return makeComplex(parts[0], parts[1]);
}

} // namespace

void addScanOps(OpTable &ops) {
  for (auto [name, combiner] : {std::pair("cumsum", Combiner::Sum), {"cumprod", Combiner::Product}})
    ops.add(fmt::format("{}(Tensor self, int dim, *, ScalarType? dtype=None)", name), Promote::None,
            Autocast::Fp32SetOpt,
            [combiner = combiner](Val x, int64_t dim, std::optional<DType> type) {
              return accumulate(combiner, x, dim, type);
            })
        .inPlace();
  ops.add("cummax(Tensor self, int dim) -> (Tensor values, Tensor indices)",
          [](Val x, int64_t dim) { return runningExtreme(Combiner::LastArgMax, x, dim); });
  ops.add("cummin(Tensor self, int dim) -> (Tensor values, Tensor indices)",
          [](Val x, int64_t dim) { return runningExtreme(Combiner::LastArgMin, x, dim); });
  ops.add("logcumsumexp(Tensor self, int dim)", Promote::Widen, logCumSumExp);
}

} // namespace fusec
