// The template for matrix products.
#pragma once

#include "../Planner.h"

#include "fusec/Fusion/Matmul.h"

namespace fusec {

Steps planMatmul(const Matmul &matmul, Planner &planner, Purpose purpose);

/// Whether the product's kernel can take over the reduction of `sums`; see FactorSums.h.
bool canSumFactor(const Nest &product, const Nest &sums, Planner &planner);
Steps planWithFactorSums(const Nest &product, const Nest &sums, Planner &planner);

} // namespace fusec
