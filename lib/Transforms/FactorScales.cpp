// A sum is wider than its narrow factors, so the scale loses nothing by coming last.
#include "FactorScales.h"

#include "Rebuilder.h"

#include "fusec/Graph/Product.h"

#include <algorithm>
#include <cmath>

namespace fusec {
namespace {

using enum ScalarOp;

struct ScaledFactor {
  Value view;     ///< What the product multiplies.
  Value unscaled; ///< In the shape and type of that view's source.
  Value scale;
};

class ScaleMover {
public:
  explicit ScaleMover(Graph &graph) : graph(graph), users(findUsers(graph)) {}

  void run() {
    Rebuilder::rebuild(graph, [&](Rebuilder &rebuilt, int number, Node node) {
      return rewrite(rebuilt, number, std::move(node));
    });
  }

private:
  std::optional<ScaledFactor> asScaled(Value factor) const {
    const Value view = viewBehind(graph, factor);
    const Node *rounding =
        view && view != factor ? soleUse(graph, users, graph[view].operands[0], Narrow) : nullptr;
    const Node *scaling = rounding ? soleUse(graph, users, rounding->operands[0], Mul) : nullptr;
    for (size_t side = 0; scaling && side < 2; ++side) {
      const Value scale = scaling->operands[side];
      const Value part = viewBehind(graph, scaling->operands[1 - side]);
      const auto *constant = graph[scale].as<prim::Constant>();
      if (constant && std::isnormal(constant->value.toFloat()) && part &&
          graph.type(part) == graph.type(view))
        return ScaledFactor{view, part, scale};
    }
    return std::nullopt;
  }

  /// An op's own large tensor must be the sum itself.
  bool isMarkedForSlabs(int sum) const {
    return std::ranges::any_of(users[sum], [&](int user) {
      const auto *view = user < 0 ? nullptr : graph.nodes[user].as<prim::Reindex>();
      return view && view->inSlabs;
    });
  }

  Value rewrite(Rebuilder &rebuilt, int number, Node sum) const {
    const auto *reduce = sum.as<prim::Reduce>();
    const Node *terms = reduce && reduce->combiner == Combiner::Sum && !isMarkedForSlabs(number)
                            ? soleUse(graph, users, graph.nodes[number].operands[0], Mul)
                            : nullptr;
    for (size_t side = 0; terms && side < 2; ++side) {
      const std::optional<ScaledFactor> factor = asScaled(terms->operands[side]);
      if (!factor)
        continue;
      auto with = [&](Node node, std::vector<Value> operands) {
        node.operands = std::move(operands);
        return rebuilt.add(std::move(node));
      };
      const Value view = with(graph[factor->view], {rebuilt.replaced(factor->unscaled)});
      std::vector factors{rebuilt.replaced(terms->operands[0]),
                          rebuilt.replaced(terms->operands[1])};
      factors[side] = with(graph[terms->operands[side]], {view});
      const Value unscaled = with(sum, {with(*terms, factors)});
      return rebuilt.add({prim::Pointwise{Mul},
                          {unscaled, rebuilt.replaced(factor->scale)},
                          sum.shape,
                          sum.types,
                          sum.origin});
    }
    return rebuilt.add(std::move(sum));
  }

  Graph &graph;
  Users users;
};

} // namespace

void moveScalesToSums(Graph &graph) { ScaleMover(graph).run(); }

} // namespace fusec
