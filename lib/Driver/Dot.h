// A picture of how a graph was fused.
#pragma once

#include "fusec/Fusion/Nest.h"
#include "fusec/Graph/OpGraph.h"

namespace fusec {

/// The graph for Graphviz, with a box around the ops of each nest. An op that several nests compute
/// is drawn in each, and one that none does is drawn outside.
std::string toDot(const OpGraph &graph, const NestProgram &program);

} // namespace fusec
