// The order of a temporary's axes in memory.
#pragma once

#include "fusec/Fusion/Nest.h"
#include "fusec/Support/Options.h"

namespace fusec {

/// The nodes that are to be contiguous, if they are stored.
std::set<int> findFixedLayouts(const Graph &graph, const Options &options);

/// Dense strides for the nest's extents, in the order of its largest load that runs along them all.
Shape stridesLikeLoads(const Nest &nest, const std::vector<NestTensor> &tensors);

} // namespace fusec
