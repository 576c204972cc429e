// Which values of a graph get a tensor, and so a nest, of their own.
#pragma once

#include "fusec/Graph/Product.h"

namespace fusec {

bool isInSlabs(const Node &node);

/// By node. Nests compute the others wherever they need them.
std::vector<bool> chooseRealized(const Graph &graph, const Options &options);

} // namespace fusec
