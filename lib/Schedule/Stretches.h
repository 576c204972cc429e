// Sets apart the nests that are planned together, around tensors that no others touch.
#pragma once

#include "Attention/Attention.h"

namespace fusec {

/// Nests that run one after another.
struct Stretch {
  enum class Kind : uint8_t {
    Apart,
    InSlabs,     ///< All those that touch some tensors which may be too large to hold whole.
    PartialSort, ///< The first is one, whose last kernel can run the others.
    FactorSums,  ///< A product, and the sums of one of its factors.
    SplitProduct ///< A product whose K may be split, and a reduction that can add up the parts.
  };

  std::vector<int> nests;
  Kind kind = Kind::Apart;
  /// The kernels that run them as one: an attention, or the parts of its gradient.
  std::vector<Attention> attentions;
};

/// An order in which the nests can run, and in which what reads one gradient of an attention does
/// not come before the others.
std::vector<int> orderAroundGradients(std::span<const Nest> nests, const Planner &planner);

/// Every nest once, in an order in which they can run. `readers` counts for each tensor the nests
/// of the whole program that read it.
std::vector<Stretch> divideIntoStretches(std::span<const Nest> nests, std::span<const int> readers,
                                         Planner &planner);

} // namespace fusec
