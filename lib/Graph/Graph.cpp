// Questions about a whole graph of primitives.
#include "fusec/Graph/Graph.h"

namespace fusec {

Users findUsers(const Graph &graph) {
  Users users(graph.nodes.size());
  for (int number = 0; number < std::ssize(graph.nodes); ++number)
    for (Value operand : graph.nodes[number].operands)
      users[operand.node].push_back(number);
  for (Value output : graph.outputs)
    users[output.node].push_back(-1);
  for (const Update &update : graph.updates)
    users[update.value.node].push_back(-1);
  for (const Assertion &assertion : graph.assertions)
    users[assertion.condition.node].push_back(-1);
  return users;
}

} // namespace fusec
