// The terms keep their values: only the widening and the broadcast change places.
#include "WidenedFactors.h"

#include "Rebuilder.h"

namespace fusec {
namespace {

/// Tensor cores truncate their sums, so a longer one would err by more than a sum in f32.
constexpr int64_t mostTerms = 256;

/// The 16-bit float that `factor` is a view of, once widened.
Value narrowSource(const Graph &graph, Value factor) {
  const auto *view = graph[factor].as<prim::Reindex>();
  if (!view || view->isPartial || view->inSlabs || graph[factor].operands.size() != 1)
    return {};
  const Node &widening = graph[graph[factor].operands[0]];
  const auto *pointwise = widening.as<prim::Pointwise>();
  if (!pointwise || pointwise->op != ScalarOp::Convert)
    return {};
  const DType type = graph.type(widening.operands[0]);
  return type == DType::F16 || type == DType::BF16 ? widening.operands[0] : Value();
}

bool isShortWidenedProduct(const Graph &graph, const Node &sum) {
  const auto *reduce = sum.as<prim::Reduce>();
  if (!reduce || reduce->combiner != Combiner::Sum || sum.types[0] != DType::F32)
    return false;
  const Node &terms = graph[sum.operands[0]];
  const auto *pointwise = terms.as<prim::Pointwise>();
  if (!pointwise || pointwise->op != ScalarOp::Mul)
    return false;
  Expr count = 1;
  for (int axis : reduce->axes)
    count = count * terms.shape[axis];
  const Value a = narrowSource(graph, terms.operands[0]);
  const Value b = narrowSource(graph, terms.operands[1]);
  return a && b && graph.type(a) == graph.type(b) && count.range().max <= mostTerms;
}

} // namespace

void narrowWidenedFactors(Graph &graph, const std::vector<bool> &mayRelax) {
  Rebuilder::rebuild(graph, [&](Rebuilder &rebuilt, int number, Node sum) {
    const Node &old = graph.nodes[number];
    if (!mayRelax[number] || !isShortWidenedProduct(graph, old))
      return rebuilt.add(std::move(sum));
    Node terms = graph[old.operands[0]];
    for (Value &factor : terms.operands) {
      const Value source = narrowSource(graph, factor);
      Node view = graph[factor];
      view.operands = {rebuilt.replaced(source)};
      view.types = {graph.type(source)};
      factor = rebuilt.add({prim::Pointwise{ScalarOp::Convert},
                            {rebuilt.add(view)},
                            view.shape,
                            {DType::F32},
                            view.origin});
    }
    sum.operands = {rebuilt.add(std::move(terms))};
    return rebuilt.add(std::move(sum));
  });
}

} // namespace fusec
