// Sets apart the nests that are planned together, around tensors that no others touch.
#pragma once

#include "Attention/Attention.h"

namespace fusec {

/// Nests that run one after another.
struct Stretch {
  std::vector<int> nests;
  /// They are all those that touch some tensors in slabs, which may be too large to hold whole.
  bool isInSlabs = false;
  std::optional<Attention> attention; ///< What they are, as one.
  bool followsPartialSort = false;    ///< The first is one, whose last kernel can run the others.
};

/// Every nest once, in an order in which they can run. `readers` counts for each tensor the nests
/// of the whole program that read it.
std::vector<Stretch> divideIntoStretches(std::span<const Nest> nests, std::span<const int> readers,
                                         const Planner &planner);

} // namespace fusec
