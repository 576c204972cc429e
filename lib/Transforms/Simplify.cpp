// Small guarded rewrites of primitives, none of which changes a result.
#include "fusec/Transforms/Passes.h"

#include "Rebuilder.h"
#include "Views.h"

#include "fusec/Support/Fold.h"

#include <algorithm>
#include <cmath>

namespace fusec {
namespace {

class Simplifier {
public:
  explicit Simplifier(Rebuilder &graph) : graph(graph) {}

  Value simplify(Node node) {
    if (node.as<prim::Pointwise>())
      return pointwise(std::move(node));
    if (node.as<prim::Reindex>())
      return reindex(std::move(node));
    if (node.as<prim::Scatter>())
      return scatter(std::move(node));
    if (const auto *index = node.as<prim::Index>(); index && index->expr.isConstant())
      return broadcast(
          graph.constant(Literal::ofInt(node.types[0], index->expr.constantTerm()), node.origin),
          node);
    return graph.add(std::move(node));
  }

private:
  /// `value`, which is 0-d or has the node's shape, in the node's shape.
  Value broadcast(Value value, const Node &node) {
    if (graph[value].shape == node.shape)
      return value;
    return graph.add({prim::Reindex{}, {value}, node.shape, node.types, node.origin});
  }

  Value withoutBroadcast(Value value) const {
    const Node &node = graph[value];
    return node.as<prim::Reindex>() && graph[node.operands[0]].shape.empty() ? node.operands[0]
                                                                             : value;
  }

  Value pointwise(Node node) {
    std::vector<FoldOperand> operands;
    for (Value &operand : node.operands) {
      operand = withoutBroadcast(operand);
      operands.push_back({graph.type(operand), graph.known(operand)});
    }
    auto &op = std::get<prim::Pointwise>(node.primitive);
    Folded folded = fold(op.op, node.types[0], operands);
    if (const auto *literal = std::get_if<Literal>(&folded))
      return broadcast(graph.constant(*literal, node.origin), node);
    if (const auto *position = std::get_if<size_t>(&folded))
      return broadcast(node.operands[*position], node);

    if (op.op == ScalarOp::Div && hasExactReciprocal(operands[1].known)) {
      op = {ScalarOp::Mul};
      node.operands[1] = graph.constant(
          Literal::ofFloat(node.types[0], 1 / operands[1].known->toFloat()), node.origin);
    }
    Node computed = node;
    if (std::ranges::all_of(node.operands, [&](Value value) { return graph[value].shape.empty(); }))
      computed.shape = {};
    return broadcast(graph.add(std::move(computed)), node);
  }

  static bool hasExactReciprocal(const std::optional<Literal> &divisor) {
    int exponent = 0;
    return divisor && isFloat(divisor->type) &&
           std::abs(std::frexp(divisor->toFloat(), &exponent)) == 0.5 && std::abs(exponent) < 100;
  }

  Value reindex(Node node) {
    auto &view = std::get<prim::Reindex>(node.primitive);
    const Node source = graph[node.operands[0]];
    if (Value scalar = withoutBroadcast(node.operands[0]); graph[scalar].shape.empty())
      return broadcast(scalar, node);
    if (view.isPartial && always(contains(source.shape, view.source)))
      view.isPartial = false;
    if (view.isPartial || view.inSlabs)
      return graph.add(std::move(node));

    if (const auto *inner = source.as<prim::Reindex>();
        inner && !inner->inSlabs && source.operands.size() == 1) {
      if (Coordinates composed = compose(inner->source, view.source); isModest(composed)) {
        view = {composed, inner->isPartial};
        node.operands[0] = source.operands[0];
        return reindex(std::move(node));
      }
    }
    if (node.operands.size() == 1 && source.shape == node.shape &&
        view.source == axisIndices(node.shape))
      return node.operands[0];
    if (Value direct = scatterWithoutRoundTrip(node))
      return direct;
    return graph.add(std::move(node));
  }

  /// A scatter into a view of x, seen through the inverse view, is a scatter into x.
  Value scatterWithoutRoundTrip(const Node &node) {
    const Coordinates *back = plainView(node);
    Node inner = graph[node.operands[0]];
    auto *scatter = std::get_if<prim::Scatter>(&inner.primitive);
    if (!back || !scatter)
      return {};
    const Node &base = graph[inner.operands[0]];
    const Coordinates *forth = plainView(base);
    if (!forth || graph[base.operands[0]].shape != node.shape ||
        product(base.shape) != product(node.shape) ||
        compose(*forth, *back) != axisIndices(node.shape))
      return {};
    scatter->target = compose(*forth, scatter->target);
    inner.operands[0] = base.operands[0];
    inner.shape = node.shape;
    return graph.add(std::move(inner));
  }

  /// A scatter into a part of x that is then written back to that part is a scatter into x.
  Value scatter(Node node) {
    const auto &outer = std::get<prim::Scatter>(node.primitive);
    node.operands[2] = withoutBroadcast(node.operands[2]);
    Node inner = graph[node.operands[1]];
    auto *scatter = std::get_if<prim::Scatter>(&inner.primitive);
    if (!scatter || outer.combiner || node.operands.size() != 3 ||
        graph.known(node.operands[2]) != Literal::ofInt(DType::Bool, 1))
      return graph.add(std::move(node));
    const Node &part = graph[inner.operands[0]];
    const Coordinates *map = plainView(part);
    if (!map || *map != outer.target || part.operands[0] != node.operands[0])
      return graph.add(std::move(node));
    scatter->target = compose(*map, scatter->target);
    inner.operands[0] = node.operands[0];
    inner.shape = node.shape;
    return graph.add(std::move(inner));
  }

  Rebuilder &graph;
};

} // namespace

void simplify(Graph &graph) {
  Rebuilder::rebuild(graph, [](Rebuilder &rebuilder, int, Node node) {
    return Simplifier(rebuilder).simplify(std::move(node));
  });
}

} // namespace fusec
