// Makes a primitive graph node by node, working out each node's shape and types.
#pragma once

#include "fusec/Graph/Graph.h"

#include <deque>
#include <unordered_set>

namespace fusec {

/// It neither checks nor optimizes. References to nodes stay valid until `finish`.
class Builder {
public:
  Interface &interface() { return graph.interface; }
  const Node &operator[](Value value) const { return nodes[value.node]; }
  const Shape &shape(Value value) const { return nodes[value.node].shape; }
  DType type(Value value) const { return nodes[value.node].types[value.result]; }

  /// Attributes the nodes that follow to `origin`.
  void setOrigin(Origin origin);

  /// Returns the node's first result.
  Value add(Primitive primitive, std::vector<Value> operands, Shape shape,
            std::vector<DType> types);
  /// The real view of one of the interface's inputs.
  Value input(int index);
  Value host(HostValue value, DType type);
  Value constant(Literal value);
  Value index(Shape shape, Expr expr, DType type);
  Value random(Shape shape, int stream, Value seed, Value offset);
  /// Any operation but a cast.
  Value pointwise(ScalarOp op, std::vector<Value> operands, Accuracy accuracy = Accuracy::Full);
  /// A cast to the operand's own type, like a map of each element to itself, makes no node.
  Value cast(ScalarOp op, Value operand, DType type);
  Value reindex(Value source, Shape shape, prim::Reindex map, std::span<const Value> indices = {});
  /// `count` is the k of TopK; other combiners give a result for each operand.
  std::vector<Value> reduce(prim::Reduce reduce, std::vector<Value> tuple, int count = 0);
  std::vector<Value> scan(prim::Scan scan, std::vector<Value> tuple);
  Value argSort(Value keys);
  Value scatter(prim::Scatter scatter, Value base, Value updates, Value mask,
                std::span<const Value> indices = {});
  Value carried(Value start);
  /// `pairs` as for `prim::Loop`.
  Value loop(std::vector<Value> pairs);
  Value finalValue(Value loop, Value carried);
  Value item(Value sequence, int axis);
  /// A `prim::Result` of a call or a counted loop.
  Value result(Value source, int index);

  /// Drops a condition that always holds or is already required.
  void require(Requirement requirement);
  void addAssertion(Assertion assertion);
  /// Gives the assertions so far, and goes on with `others` in their place.
  std::vector<Assertion> swapAssertions(std::vector<Assertion> others);
  void addOutput(Parameter parameter, Value value);
  void addUpdate(Update update);

  Graph finish() &&;

private:
  std::vector<DType> typesOf(const std::vector<Value> &values) const;
  std::vector<Value> results(Value first) const;

  Graph graph;
  std::deque<Node> nodes;
  std::unordered_set<Expr> required;
};

/// The rule of Graph.h that `node` breaks, given the nodes of its operands, or null.
const char *brokenRule(const Node &node, std::span<const Node *const> operands);

} // namespace fusec
