// Reachability among nests.
#include "Dependences.h"

#include <queue>
#include <utility>

namespace fusec {

void Dependences::addEdge(int from, int to) {
  if (from == to)
    return;
  nodes[from].successors.insert(to);
  nodes[to].predecessors.insert(from);
  std::vector<std::pair<int, int>> pending{{to, nodes[from].depth + 1}};
  while (!pending.empty()) {
    auto [node, depth] = pending.back();
    pending.pop_back();
    if (nodes[node].depth >= depth)
      continue;
    nodes[node].depth = depth;
    for (int successor : nodes[node].successors)
      pending.emplace_back(successor, depth + 1);
  }
}

bool Dependences::reaches(int from, int to) const {
  return nodes[from].successors.contains(to) || reachesIndirectly(from, to);
}

bool Dependences::reachesIndirectly(int from, int to) const {
  std::set<int> seen;
  std::vector<int> pending{to};
  while (!pending.empty()) {
    int node = pending.back();
    pending.pop_back();
    if (node != to && nodes[node].predecessors.contains(from))
      return true;
    for (int predecessor : nodes[node].predecessors)
      if (nodes[predecessor].depth > nodes[from].depth && seen.insert(predecessor).second)
        pending.push_back(predecessor);
  }
  return false;
}

void Dependences::contract(int kept, int gone) {
  Node old = std::exchange(nodes[gone], {});
  for (int predecessor : old.predecessors)
    nodes[predecessor].successors.erase(gone);
  for (int successor : old.successors)
    nodes[successor].predecessors.erase(gone);
  for (int predecessor : old.predecessors)
    addEdge(predecessor, kept);
  for (int successor : old.successors)
    addEdge(kept, successor);
}

std::vector<int> Dependences::order() const {
  std::vector<size_t> waitingFor;
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (const Node &node : nodes) {
    if (node.predecessors.empty())
      ready.push(static_cast<int>(waitingFor.size()));
    waitingFor.push_back(node.predecessors.size());
  }
  std::vector<int> ordered;
  while (!ready.empty()) {
    ordered.push_back(ready.top());
    ready.pop();
    for (int successor : nodes[ordered.back()].successors)
      if (--waitingFor[successor] == 0)
        ready.push(successor);
  }
  return ordered;
}

} // namespace fusec
