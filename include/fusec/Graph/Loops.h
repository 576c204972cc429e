// Which nodes the loops of a primitive graph repeat.
#pragma once

#include "fusec/Graph/Graph.h"

namespace fusec {

constexpr int outsideLoops = -1;

/// For each node, the `prim::Loop` of the innermost body that it is in, or `outsideLoops`. Throws
/// an `Error` if a body reaches a result directly, as only a graph of `fusec.` ops can make it.
std::vector<int> enclosingLoops(const Graph &graph);

} // namespace fusec
