// Moves the work on weights alone out of a module's entries.
#pragma once

#include "fusec/Graph/Graph.h"
#include "fusec/Graph/Weights.h"
#include "fusec/Support/Options.h"

namespace fusec {

struct HoistedWork {
  std::optional<WeightLayout> layout; ///< If the entries declare any weights.
  std::vector<Graph> preparations;    ///< They round after each op, as eager PyTorch does.
};

/// Afterwards the entries read prepared tensors in place of weights. They lose the state that they
/// do not use and, if they have names, the symbols too.
HoistedWork hoistWeights(std::span<Graph> entries, const Options &options);

} // namespace fusec
