// Which values of a graph get a tensor, and so a nest, of their own.
#pragma once

#include "fusec/Graph/Graph.h"
#include "fusec/Support/Options.h"

namespace fusec {

bool isInSlabs(const Node &node);

/// The number of elements that a Reduce combines, if it is small enough to be written out.
std::optional<int64_t> unrolledLength(const Graph &graph, const Node &node);

/// By node. Nests compute the others wherever they need them.
std::vector<bool> chooseRealized(const Graph &graph, const Options &options);

} // namespace fusec
