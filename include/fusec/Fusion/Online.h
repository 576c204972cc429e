// Pairs of reductions that can share one pass over a row.
#pragma once

#include "fusec/Fusion/Nest.h"

namespace fusec {

struct SoftmaxParts {
  Value input, peak;
};

/// For a Sum of exp(x - max(x)): x and the maximum.
std::optional<SoftmaxParts> asSoftmax(const Nest &nest, const NestOp &sum);

/// Makes a maximum and a sum of exponentials, or a mean and a sum of squared deviations, one pass.
Nest withOnlineReductions(const Nest &nest);

} // namespace fusec
