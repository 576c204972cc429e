// An acyclic graph of nests that can take new edges and lose nodes to mergers.
#pragma once

#include <cstddef>
#include <set>
#include <vector>

namespace fusec {

class Dependences {
public:
  explicit Dependences(size_t count) : nodes(count) {}

  /// The edge must make no cycle.
  void addEdge(int from, int to);
  bool reaches(int from, int to) const;
  /// Whether a path leads from one to the other through a third.
  bool reachesIndirectly(int from, int to) const;
  /// Gives the edges of `gone` to `kept`.
  void contract(int kept, int gone);
  /// Every node after those that it depends on, and otherwise by number.
  std::vector<int> order() const;

  const std::set<int> &predecessors(int node) const { return nodes[node].predecessors; }

private:
  struct Node {
    std::set<int> predecessors, successors;
    int depth = 0; ///< Above that of each predecessor, which bounds searches.
  };
  std::vector<Node> nodes;
};

} // namespace fusec
