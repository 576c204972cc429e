// Which nodes the loops of a primitive graph repeat.
#pragma once

#include "fusec/Graph/Graph.h"

namespace fusec {

constexpr int outsideLoops = -1;

bool isLoop(const Node &node);

/// The operands of either kind of loop.
struct LoopOperands {
  explicit LoopOperands(const Node &loop);

  std::vector<Value> carried, next;
  std::span<const Value> items, yields;
};

/// The shape of a value that each round yields, once all are stacked.
Shape stackedShape(const prim::CountedLoop &loop, Shape shape);

/// For each node, the loop of the innermost body that it is in, or `outsideLoops`. Throws
/// an `Error` if a body reaches a result directly, as only a graph of `fusec.` ops can make it.
std::vector<int> enclosingLoops(const Graph &graph);

} // namespace fusec
