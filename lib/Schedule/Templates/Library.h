// Matrix products as calls of cuBLASLt.
#pragma once

#include "../Planner.h"

#include "fusec/Fusion/Product.h"

namespace fusec {

/// The condition that the product has more than a few rows and columns.
Expr isLarge(const Nest &nest, const NestProduct &product, const Options &options);

/// Whether it can have few rows or columns, other than none.
bool mayBeSmall(const Nest &nest, const NestProduct &product, const Options &options);

/// The call, after a copy of each factor that does not lie in memory as a batch of matrices.
Variant callLibrary(const Nest &nest, const NestProduct &product, Planner &planner);

} // namespace fusec
