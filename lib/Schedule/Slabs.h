// Loops in the launch plan that make and use a large tensor one slab at a time.
#pragma once

#include "Planner.h"

namespace fusec {

/// Nests that run one after another.
struct Stretch {
  std::vector<int> nests;
  /// They are all those that touch some tensors in slabs, which may be too large to hold whole.
  bool isInSlabs = false;
};

/// Every nest once, in an order in which they can run.
std::vector<Stretch> divideIntoStretches(std::span<const Nest> nests, const Planner &planner);

/// For the nests of a stretch in slabs.
Steps planInSlabs(std::vector<Nest> nests, Planner &planner);

} // namespace fusec
