// Nests that are one batched matrix product, and so can be a call of cuBLASLt.
#pragma once

#include "fusec/Fusion/Nest.h"

namespace fusec {

/// Axes that count as one, outermost first.
using AxisRun = std::vector<int>;

/// A load or store whose offset is linear in the nest's axes.
struct StridedAccess {
  int tensor = 0;
  Expr start;
  Shape strides;
  Expr guard = 1; ///< Has no indices.

  /// The step along a run of axes, if it is even.
  std::optional<Expr> strideAlong(const AxisRun &run, const Shape &extents) const;
};

/// `result[batch, row, column] = sum(left[batch, row, depth] * right[batch, depth, column]) +
/// bias[column]`. The result steps evenly along each run, and by 1 along the columns.
struct NestProduct {
  DType type = DType::F32; ///< Both factors round to it.
  Value left, right;
  AxisRun batch, rows, columns, depth;
  StridedAccess result;
  std::optional<StridedAccess> bias;
};

/// Only a nest whose Reduce has a `libraryType` can be one.
std::optional<NestProduct> asProduct(const Nest &nest, const std::vector<NestTensor> &tensors);

/// The load of `type` that `value` is, widened or not.
std::optional<StridedAccess> asStridedLoad(const Nest &nest, Value value, DType type);

/// The operands of `value`, if it computes `op`.
std::span<const Value> operandsOf(const Nest &nest, Value value, ScalarOp op);

AxisSet toSet(const AxisRun &run);

} // namespace fusec
