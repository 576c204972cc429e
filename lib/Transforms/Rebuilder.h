// Makes a new graph from an old one, node by node, sharing equal nodes.
#pragma once

#include "fusec/Graph/Graph.h"

#include <unordered_map>

namespace fusec {

class Rebuilder {
public:
  /// Sees each old node with its operands already replaced, and gives its replacement.
  using Rewrite = std::function<Value(Rebuilder &, int number, Node node)>;

  /// Also drops the nodes that nothing needs.
  static void rebuild(Graph &graph, const Rewrite &rewrite);

  /// What has taken the place of an earlier value of the old graph.
  Value replaced(Value old) const {
    return {replacements[old.node].node, replacements[old.node].result + old.result};
  }

  Value add(Node node);
  Value constant(Literal value, int origin);
  const Node &operator[](Value value) const { return nodes[value.node]; }
  DType type(Value value) const { return nodes[value.node].types[value.result]; }
  std::optional<Literal> known(Value value) const;
  /// The node, if it applies `op`.
  const Node *match(Value value, ScalarOp op) const;

private:
  std::vector<Node> nodes;
  std::vector<Value> replacements; ///< By old node.
  std::unordered_multimap<size_t, int> numbersByHash;
};

/// The node, if it applies `op` and has one use.
const Node *soleUse(const Graph &graph, const Users &users, Value value, ScalarOp op);

/// Calls `visit` on each output, update and asserted condition.
void forEachResult(Graph &graph, const std::function<void(Value &)> &visit);

} // namespace fusec
