// Sharing of equal nodes, and removal of dead ones.
#include "Rebuilder.h"

namespace fusec {
namespace {

size_t hashOf(const Node &node) {
  size_t hash = node.primitive.index();
  auto mix = [&](size_t value) { hash = hash * 1000003 + value; };
  for (Value operand : node.operands)
    mix(operand.node);
  if (const auto *constant = node.as<prim::Constant>())
    mix(constant->value.bits);
  else if (const auto *input = node.as<prim::Input>())
    mix(input->index);
  else if (const auto *index = node.as<prim::Index>())
    mix(index->expr.hash());
  else if (const auto *view = node.as<prim::Reindex>())
    for (const Expr &coordinate : view->source)
      mix(coordinate.hash());
  return hash;
}

void removeDeadNodes(Graph &graph) {
  std::vector<bool> live(graph.nodes.size());
  forEachResult(graph, [&](Value result) { live[result.node] = true; });
  for (size_t number = live.size(); number-- > 0;)
    if (live[number])
      for (Value operand : graph.nodes[number].operands)
        live[operand.node] = true;

  std::vector<int> numbers;
  std::vector<Node> kept;
  for (Node &node : graph.nodes) {
    bool isLive = live[numbers.size()];
    numbers.push_back(static_cast<int>(kept.size()));
    if (!isLive)
      continue;
    for (Value &operand : node.operands)
      operand.node = numbers[operand.node];
    kept.push_back(std::move(node));
  }
  graph.nodes = std::move(kept);
  forEachResult(graph, [&](Value &result) { result.node = numbers[result.node]; });
}

} // namespace

const Node *soleUse(const Graph &graph, const Users &users, Value value, ScalarOp op) {
  const auto *pointwise = graph[value].as<prim::Pointwise>();
  return pointwise && pointwise->op == op && users[value.node].size() == 1 ? &graph[value]
                                                                           : nullptr;
}

void forEachResult(Graph &graph, const std::function<void(Value &)> &visit) {
  for (Value &output : graph.outputs)
    visit(output);
  for (Update &update : graph.updates)
    visit(update.value);
  for (Assertion &assertion : graph.assertions)
    visit(assertion.condition);
}

void Rebuilder::rebuild(Graph &graph, const Rewrite &rewrite) {
  Rebuilder rebuilder;
  std::vector<Value> &replacements = rebuilder.replacements;
  auto replace = [&](Value &value) { value = rebuilder.replaced(value); };
  for (Node node : graph.nodes) {
    for (Value &operand : node.operands)
      replace(operand);
    replacements.push_back(
        rewrite(rebuilder, static_cast<int>(replacements.size()), std::move(node)));
  }
  forEachResult(graph, replace);
  graph.nodes = std::move(rebuilder.nodes);
  removeDeadNodes(graph);
}

Value Rebuilder::add(Node node) {
  size_t hash = hashOf(node);
  for (auto [at, end] = numbersByHash.equal_range(hash); at != end; ++at) {
    const Node &other = nodes[at->second];
    if (std::tie(other.primitive, other.operands, other.shape, other.types) ==
        std::tie(node.primitive, node.operands, node.shape, node.types))
      return {at->second};
  }
  int number = static_cast<int>(nodes.size());
  numbersByHash.emplace(hash, number);
  nodes.push_back(std::move(node));
  return {number};
}

Value Rebuilder::constant(Literal value, int origin) {
  return add({prim::Constant{value}, {}, {}, {value.type}, origin});
}

std::optional<Literal> Rebuilder::known(Value value) const {
  const auto *constant = nodes[value.node].as<prim::Constant>();
  return constant ? std::optional(constant->value) : std::nullopt;
}

const Node *Rebuilder::match(Value value, ScalarOp op) const {
  const auto *pointwise = nodes[value.node].as<prim::Pointwise>();
  return pointwise && pointwise->op == op ? &nodes[value.node] : nullptr;
}

} // namespace fusec
