// Products of a symbolic count of rows with a large matrix, specialized to small counts.
#pragma once

#include "../Planner.h"

namespace fusec {

/// The axis of the rows, if the nest is such a product and may compute a row twice.
std::optional<int> symbolicRowAxis(const Nest &nest, const std::vector<NestTensor> &tensors,
                                   int fewRows);

/// Offers kernels that load the matrix once for all rows. Gives the most rows that they take.
int64_t offerFewRows(const Nest &nest, int axis, int64_t wanted, Offers &offers);

} // namespace fusec
