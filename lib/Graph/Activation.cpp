// The users are taken in the graph's order, so each comes after all of its operands.
#include "fusec/Graph/Activation.h"

#include <algorithm>
#include <set>

namespace fusec {
namespace {

/// About what a product's epilogue can hold.
constexpr int mostInstructions = 48;

/// The only user of a value, if that shows each of its elements once.
Value soleView(const Graph &graph, const Users &users, Value value) {
  const std::vector<int> &own = users[value.node];
  if (own.size() != 1 || own[0] < 0)
    return {};
  const Node &user = graph.nodes[own[0]];
  const auto *view = user.as<prim::Reindex>();
  const bool isWhole = view && !view->isPartial && user.operands.size() == 1 &&
                       product(user.shape) == product(graph.shape(value));
  return isWhole ? Value{own[0]} : Value();
}

} // namespace

Activation activationOf(const Graph &graph, const Users &users, Value operand) {
  Activation longest{operand, soleView(graph, users, operand), {}};
  const int first = longest.input().node;
  std::set<int> inside{first}, waiting(users[first].begin(), users[first].end());
  auto isKnown = [&](Value value) {
    return inside.contains(value.node) || graph[value].as<prim::Constant>();
  };
  for (int instructions = 0; !waiting.empty() && *waiting.begin() >= 0;) {
    const int number = waiting.extract(waiting.begin()).value();
    const Node &node = graph.nodes[number];
    const auto *pointwise = node.as<prim::Pointwise>();
    if (!pointwise || !std::ranges::all_of(node.operands, isKnown))
      break;
    instructions += info(pointwise->op).cost;
    if (instructions > mostInstructions)
      break;
    inside.insert(number);
    if (waiting.empty() && node.types[0] == graph.type(operand))
      longest.nodes.assign(std::next(inside.begin()), inside.end());
    waiting.insert(users[number].begin(), users[number].end());
  }
  return longest;
}

} // namespace fusec
