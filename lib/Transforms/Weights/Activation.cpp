// The users are taken in the graph's order, so each comes after all of its operands.
#include "Activation.h"

#include <algorithm>
#include <set>

namespace fusec {
namespace {

/// About what a product's epilogue can hold.
constexpr int mostInstructions = 48;

} // namespace

Activation activationOf(const Editor &editor, Value operand) {
  const Graph &graph = editor.graph;
  std::set<int> inside{operand.node};
  std::set<int> waiting(editor.usersOf(operand.node).begin(), editor.usersOf(operand.node).end());
  auto isKnown = [&](Value value) {
    return inside.contains(value.node) || graph[value].as<prim::Constant>();
  };
  Activation longest{operand, {}};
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
    waiting.insert(editor.usersOf(number).begin(), editor.usersOf(number).end());
  }
  return longest;
}

Value apply(Editor &editor, const Activation &activation, Value operand) {
  const Shape shape = editor.graph.shape(operand);
  std::map<Value, Value> copies{{activation.operand, operand}};
  for (int number : activation.nodes) {
    Node node = editor.graph.nodes[number];
    for (Value &value : node.operands)
      if (copies.contains(value))
        value = copies[value];
    const Value copy = editor.add(node.primitive, node.operands, shape, node.types[0]);
    editor.graph.nodes[copy.node].origin = node.origin;
    copies[{number}] = copy;
  }
  return copies[activation.result()];
}

} // namespace fusec
