// A body is found by dependence, not by position, so what no round changes is computed once.
#include "fusec/Graph/Loops.h"

#include <map>
#include <set>

namespace fusec {
namespace {

SourceLoc locate(const Graph &graph, int node) {
  int origin = graph.nodes[node].origin;
  return origin < 0 ? SourceLoc() : graph.origins[origin].loc;
}

std::map<int, int> loopsOfCarried(const Graph &graph) {
  std::map<int, int> loops;
  for (int number = 0; number < std::ssize(graph.nodes); ++number) {
    const Node &node = graph.nodes[number];
    for (size_t i = 0; node.as<prim::Loop>() && i < node.operands.size(); i += 2)
      if (!loops.emplace(node.operands[i].node, number).second)
        fail(locate(graph, number), "a value is carried twice");
  }
  return loops;
}

} // namespace

std::vector<int> enclosingLoops(const Graph &graph) {
  const std::map<int, int> loops = loopsOfCarried(graph);
  const int count = static_cast<int>(graph.nodes.size());
  std::vector<std::set<int>> around(count);
  std::vector<int> innermost;
  for (int number = 0; number < count; ++number) {
    const Node &node = graph.nodes[number];
    std::set<int> &own = around[number];
    for (Value operand :
         std::span(node.operands).first(node.as<prim::Final>() ? 1 : node.operands.size()))
      own.insert(around[operand.node].begin(), around[operand.node].end());
    // A carried value that no loop has stays within one that never ends.
    if (node.as<prim::Carried>())
      own.insert(loops.contains(number) ? loops.at(number) : count);
    own.erase(number);
    innermost.push_back(own.empty() ? outsideLoops : *own.begin());
  }

  for (auto [carried, loop] : loops)
    if (int start = graph.nodes[carried].operands[0].node;
        innermost[carried] != loop || around[start].contains(loop))
      fail(locate(graph, carried),
           "a carried value starts within its loop, or within an inner one");
  auto checkResult = [&](Value result) {
    if (innermost[result.node] != outsideLoops)
      fail(locate(graph, result.node), "a value of a loop's body is used outside it");
  };
  for (Value output : graph.outputs)
    checkResult(output);
  for (const Update &update : graph.updates)
    checkResult(update.value);
  for (const Assertion &assertion : graph.assertions)
    checkResult(assertion.condition);
  return innermost;
}

} // namespace fusec
