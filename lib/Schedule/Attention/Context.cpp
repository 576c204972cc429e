// All products are views of the one nest.
#include "Context.h"

#include <algorithm>

namespace fusec {
namespace {

Matmul viewOf(const Attention &attention, int n, int k, Value product) {
  Matmul view{.nest = attention.nest,
              .type = attention.type,
              .batch = attention.batch,
              .m = attention.queries,
              .n = {n},
              .k = {k},
              .products = {product}};
  view.batch.insert(view.batch.end(), attention.groups.begin(), attention.groups.end());
  return view;
}

std::vector<AttentionResult> resultsOf(const Attention &attention, const AttentionTiling &tiling) {
  std::vector<AttentionResult> results;
  for (int axis : attention.resultAxes()) {
    const Value sum =
        attention.gradient ? attention.gradient->sums[results.size()].sum : attention.weighted;
    Matmul matmul = viewOf(attention, axis, attention.keyAxis, sum);
    matmul.batch = attention.batch;
    const std::vector<bool> needsSum = dependingOn(matmul.nest, {&sum.node, 1});
    std::erase_if(matmul.nest.sinks,
                  [&](const Sink &sink) { return attention.gradient && !usesAny(sink, needsSum); });
    for (Sink &sink : matmul.nest.sinks)
      sink.axes |= toSet(attention.queries) & only(attention.unitAxis());
    results.push_back({std::move(matmul), resultTiling(attention, tiling, axis)});
  }
  return results;
}

} // namespace

AttentionProducts::AttentionProducts(const Attention &attention,
                                     const std::vector<NestTensor> &tensors)
    : scoring(viewOf(attention, attention.keyAxis, attention.depthAxis(), attention.product)),
      secondScoring(viewOf(attention, attention.keyAxis, attention.columnAxis(), {})),
      mixing(viewOf(attention, attention.columnAxis(), attention.keyAxis, attention.weighted)) {
  auto describe = [&](const Matmul &matmul, Value factor, const AxisRun &rows) {
    Operand operand{.value = factor, .type = attention.type, .rows = rows};
    describeLoads(operand, matmul, tensors);
    operand.isKMajor = &matmul != &mixing;
    return operand;
  };
  query = describe(scoring, attention.query, scoring.m);
  key = describe(scoring, attention.key, scoring.n);
  key.isSummedBothWays = attention.gradient.has_value();
  value = describe(mixing, attention.value, mixing.n);
  value.isSummedBothWays = attention.hasSecondProduct();
  if (attention.hasSecondProduct())
    secondQuery = describe(secondScoring, attention.gradient.value().secondQuery, secondScoring.m);
}

AttentionContext::AttentionContext(KernelBuilder &b, Buffers &buffers, const Attention &attention,
                                   const AttentionTiling &tiling)
    : b(b), attention(attention), tiling(tiling), products(attention, buffers.tensors()),
      results(resultsOf(attention, tiling)),
      scoring{b, buffers, products.scoring, operands, results[0].tiling},
      secondScoring{b, buffers, products.secondScoring, operands, results[0].tiling},
      mixing{b, buffers, products.mixing, operands, results[0].tiling} {
  for (const AttentionResult &result : results)
    storing.push_back({b, buffers, result.matmul, operands, result.tiling});
  if (!attention.gradient)
    storing[0].rowTotals = {attention.peak, attention.total};
}

std::vector<int> AttentionContext::newSums(int columns) const {
  return b.newVariables(columns / 2, b.constant({DType::F32, 0}));
}

void AttentionContext::forEachGroup(
    const AttentionItem &item,
    const std::function<void(const AttentionItem &, const Expr &group)> &body) const {
  const Expr count = attention.size(attention.groups);
  if (count == 1)
    return body(item, 0);
  b.loop(count, [&](const Expr &counter) {
    const Expr group = held(counter, count);
    body({item.batch * count + group, item.part, item.row}, group);
  });
}

} // namespace fusec
