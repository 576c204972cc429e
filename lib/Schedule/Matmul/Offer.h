// The template for matrix products.
#pragma once

#include "../Planner.h"

#include "fusec/Fusion/Matmul.h"

namespace fusec {

Steps planMatmul(const Matmul &matmul, Planner &planner, Purpose purpose);

/// Whether the product's kernel can take over the reduction of `sums`; see FactorSums.h.
bool canSumFactor(const Nest &product, const Nest &sums, Planner &planner);
Steps planWithFactorSums(const Nest &product, const Nest &sums, Planner &planner);

/// Whether `reader` reduces a product's result, which is so small that K may be split. One kernel
/// can then add up the parts and do the reader's work.
bool mayAddParts(const Nest &product, const Nest &reader, const Planner &planner);
/// One step for both, or else the product's and then the reader's.
Steps planWithReader(const Nest &product, const Nest &reader, Planner &planner);

} // namespace fusec
