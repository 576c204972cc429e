// Products that run as reductions: those of a few rows, and small ones.
#pragma once

#include "../Planner.h"

#include "fusec/Fusion/Matmul.h"

namespace fusec {

/// The axis of the rows, if the nest is such a product and may compute a row twice.
std::optional<int> symbolicRowAxis(const Nest &nest, const std::vector<NestTensor> &tensors,
                                   int fewRows);

/// Offers kernels that load the matrix once for all rows. Gives the most rows that they take.
int64_t offerFewRows(const Nest &nest, int axis, int64_t wanted, Offers &offers);

/// For a product that `isBriefAsReduction`: a few threads take a few rows and columns, along all of
/// K.
void offerBlocksOfSums(const Matmul &matmul, Offers &offers);

} // namespace fusec
