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

bool startsBody(const Node &node) { return node.as<prim::Carried>() || node.as<prim::Item>(); }

/// The loop of each carried value and item.
std::map<int, int> loopsOfCarried(const Graph &graph) {
  std::map<int, int> loops;
  for (int number = 0; number < std::ssize(graph.nodes); ++number) {
    if (!isLoop(graph.nodes[number]))
      continue;
    const LoopOperands operands(graph.nodes[number]);
    for (std::span<const Value> values : {std::span(operands.carried), operands.items})
      for (Value value : values)
        if (!loops.emplace(value.node, number).second)
          fail(locate(graph, number), "a value is carried twice");
  }
  return loops;
}

/// The runtime has a fixed number of counters, some of which schedules need.
void checkDepth(const Graph &graph, const std::vector<int> &innermost) {
  constexpr int deepest = 8;
  for (int number = 0; number < std::ssize(graph.nodes); ++number) {
    int depth = 0;
    for (int node = number; node >= 0 && node < std::ssize(graph.nodes); node = innermost[node])
      depth += graph.nodes[node].as<prim::CountedLoop>() ? 1 : 0;
    if (depth > deepest)
      fail(locate(graph, number), "scans nest at most {} deep", deepest);
  }
}

} // namespace

bool isLoop(const Node &node) { return node.as<prim::Loop>() || node.as<prim::CountedLoop>(); }

LoopOperands::LoopOperands(const Node &loop) {
  const std::span<const Value> all = loop.operands;
  const auto *counted = loop.as<prim::CountedLoop>();
  const size_t paired = counted ? 2 * size_t(counted->carried) : all.size();
  for (size_t i = 0; i < paired; i += 2) {
    carried.push_back(all[i]);
    next.push_back(all[i + 1]);
  }
  items = all.subspan(paired, counted ? counted->items : 0);
  yields = all.subspan(paired + items.size());
}

Shape stackedShape(const prim::CountedLoop &loop, Shape shape) {
  shape.insert(shape.begin() + loop.axis, loop.count);
  return shape;
}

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
    if (startsBody(node))
      own.insert(loops.contains(number) ? loops.at(number) : count);
    own.erase(number);
    innermost.push_back(own.empty() ? outsideLoops : *own.begin());
  }

  for (auto [carried, loop] : loops)
    if (int start = graph.nodes[carried].operands[0].node;
        innermost[carried] != loop || around[start].contains(loop))
      fail(locate(graph, carried),
           "a carried value starts within its loop, or within an inner one");
  checkDepth(graph, innermost);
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
