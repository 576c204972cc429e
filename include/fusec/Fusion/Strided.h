// Loads and stores whose offsets are linear in a nest's axes.
#pragma once

#include "fusec/Fusion/Nest.h"

namespace fusec {

/// Axes that count as one, outermost first.
using AxisRun = std::vector<int>;

AxisSet toSet(const AxisRun &run);
/// In ascending order.
AxisRun toRun(AxisSet axes);
/// Those of `axes`, the largest stride first.
AxisRun byStride(AxisSet axes, const Shape &strides);

Shape extentsAlong(const Nest &nest, const AxisRun &run);
/// A point's number along the run.
Expr positionAlong(const Nest &nest, const AxisRun &run);
/// The reverse: sets the run's axes in `at`.
void placeAlong(const Nest &nest, const AxisRun &run, const Expr &position, Coordinates &at);

struct StridedAccess {
  int tensor = 0;
  Expr start; ///< Varies along none of the axes that have strides.
  Shape strides;
  Expr guard = 1; ///< Has no indices.

  /// The step along a run of axes, if it is even.
  std::optional<Expr> strideAlong(const AxisRun &run, const Shape &extents) const;
};

/// The offset may vary in any way along the axes of `irregular`, which then goes into the start.
std::optional<StridedAccess> asStrided(const Nest &nest, int tensor, const Expr &offset,
                                       const Expr &guard = 1, AxisSet irregular = 0);

/// The load of `type` that `value` is, widened or not.
std::optional<StridedAccess> asStridedLoad(const Nest &nest, Value value, DType type,
                                           AxisSet irregular = 0);

} // namespace fusec
