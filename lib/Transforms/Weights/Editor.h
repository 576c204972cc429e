// Edits a graph out of order: new nodes go at its end, and `finish` sorts them into place.
#pragma once

#include "fusec/Graph/Graph.h"

namespace fusec {

/// Adding a node may move the others.
class Editor {
public:
  explicit Editor(Graph &graph) : graph(graph), users(findUsers(graph)) {}

  /// Of the nodes that follow.
  int origin = -1;

  Value add(Primitive primitive, std::vector<Value> operands, Shape shape, DType type);
  Value view(Value source, Shape shape, Coordinates map);
  /// Each operand has the result's shape or is 0-d.
  Value compute(ScalarOp op, std::vector<Value> operands);
  /// `value` itself if it has the type.
  Value cast(Value value, DType type, ScalarOp op = ScalarOp::Convert);
  /// Adds it to the interface too.
  Value input(Parameter parameter);

  /// The node that is the only user of a node that the graph had at first, or -1. A result of the
  /// graph counts as a user, but is no node.
  int soleUser(int node) const;

  /// In all users, at `finish`.
  void replace(Value old, Value fresh) { replacements[old] = fresh; }
  /// Also drops the nodes that nothing needs.
  void finish() &&;

  Graph &graph;
  const Users users; ///< As they were at first.

private:
  std::map<Value, Value> replacements;
};

/// Whether the node is a pointwise `op`.
bool applies(const Node &node, ScalarOp op);
/// Whether the node only converts a float to a wider one.
bool widens(const Graph &graph, const Node &node);

} // namespace fusec
