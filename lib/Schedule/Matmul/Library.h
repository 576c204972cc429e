// Matrix products as calls of cuBLASLt.
#pragma once

#include "../Planner.h"

#include "fusec/Fusion/Strided.h"

namespace fusec {

/// `result[batch, row, column] = sum(left[batch, row, depth] * right[batch, depth, column]) +
/// bias[column]`. The result steps evenly along each run, and by 1 along the columns.
struct LibraryProduct {
  DType type = DType::F32; ///< Both factors round to it.
  Value left, right;
  AxisRun batch, rows, columns, depth;
  StridedAccess result;
  std::optional<StridedAccess> bias;
};

/// For a nest that does no more than the library can.
std::optional<LibraryProduct> asLibraryProduct(const Nest &nest,
                                               const std::vector<NestTensor> &tensors);

/// The call, after a copy of each factor that does not lie in memory as a batch of matrices.
Variant callLibrary(const Nest &nest, const LibraryProduct &product, Planner &planner);

} // namespace fusec
