// New nodes move up to just before their first user, and the others keep their order.
#include "Editor.h"

#include "../Rebuilder.h"

#include <algorithm>

namespace fusec {
namespace {

/// Each node after its operands. It does not recurse, since chains can be long.
std::vector<int> sortNodes(const std::vector<Node> &nodes) {
  std::vector<int> order, path;
  std::vector<bool> isPlaced(nodes.size());
  for (int root = 0; root < std::ssize(nodes); ++root) {
    for (path = {root}; !path.empty();) {
      const std::vector<Value> &operands = nodes[path.back()].operands;
      const auto waiting =
          std::ranges::find_if(operands, [&](Value operand) { return !isPlaced[operand.node]; });
      if (waiting != operands.end()) {
        path.push_back(waiting->node);
        continue;
      }
      if (!isPlaced[path.back()])
        order.push_back(path.back());
      isPlaced[path.back()] = true;
      path.pop_back();
    }
  }
  return order;
}

} // namespace

Value Editor::add(Primitive primitive, std::vector<Value> operands, Shape shape, DType type) {
  graph.nodes.push_back(
      {std::move(primitive), std::move(operands), std::move(shape), {type}, origin});
  return {static_cast<int>(graph.nodes.size()) - 1};
}

Value Editor::view(Value source, Shape shape, Coordinates map) {
  return add(prim::Reindex{std::move(map)}, {source}, std::move(shape), graph.type(source));
}

Value Editor::compute(ScalarOp op, std::vector<Value> operands) {
  const Value widest =
      std::ranges::max(operands, {}, [&](Value v) { return graph.shape(v).size(); });
  return add(prim::Pointwise{op}, std::move(operands), graph.shape(widest), graph.type(widest));
}

Value Editor::cast(Value value, DType type, ScalarOp op) {
  return graph.type(value) == type ? value
                                   : add(prim::Pointwise{op}, {value}, graph.shape(value), type);
}

Value Editor::input(Parameter parameter) {
  const Parameter real = realView(parameter);
  graph.interface.inputs.push_back(std::move(parameter));
  return add(prim::Input{static_cast<int>(graph.interface.inputs.size()) - 1}, {}, real.shape,
             real.type);
}

int Editor::soleUser(int node) const { return users[node].size() == 1 ? users[node][0] : -1; }

void Editor::finish() && {
  const auto forEachUse = [&](const std::function<void(Value &)> &visit) {
    for (Node &node : graph.nodes)
      std::ranges::for_each(node.operands, visit);
    forEachResult(graph, visit);
  };
  forEachUse([&](Value &value) {
    if (const auto found = replacements.find(value); found != replacements.end())
      value = found->second;
  });
  const std::vector<int> order = sortNodes(graph.nodes);
  std::vector<int> numbers(order.size());
  for (int number = 0; number < std::ssize(order); ++number)
    numbers[order[number]] = number;
  forEachUse([&](Value &value) { value.node = numbers[value.node]; });
  std::vector<Node> sorted;
  sorted.reserve(order.size());
  for (int old : order)
    sorted.push_back(std::move(graph.nodes[old]));
  graph.nodes = std::move(sorted);
  Rebuilder::rebuild(graph, [](Rebuilder &to, int, Node node) { return to.add(std::move(node)); });
}

bool applies(const Node &node, ScalarOp op) {
  const auto *pointwise = node.as<prim::Pointwise>();
  return pointwise && pointwise->op == op;
}

bool widens(const Graph &graph, const Node &node) {
  if (!applies(node, ScalarOp::Convert))
    return false;
  const DType from = graph.type(node.operands[0]), to = node.types[0];
  return isFloat(from) && isFloat(to) && byteSize(to) > byteSize(from);
}

} // namespace fusec
