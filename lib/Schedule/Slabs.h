// Loops in the launch plan that make and use a large tensor one slab at a time.
#pragma once

#include "Planner.h"

namespace fusec {

std::set<int> slabTensorsOf(const Nest &nest, const Buffers &buffers);

/// For all the nests that touch some tensors in slabs.
Steps planInSlabs(std::vector<Nest> nests, Planner &planner);

} // namespace fusec
