// Where the samples of a resized axis lie, for the resizing ops and their gradients.
#pragma once

#include "fusec/Ops/Trace.h"

namespace fusec::resampling {

using Factors = std::vector<std::optional<double>>;

/// Inputs for each output.
struct Ratio {
  Expr inputs, outputs;
};

/// The simplest fraction that rounds to `factor` outputs for each input.
std::optional<Ratio> ratioOf(double factor);

/// One spatial axis. If there is a factor, it places the samples, and the sizes do not.
struct Axis {
  Expr input, output;
  std::optional<double> factor;

  std::optional<Ratio> ratio() const;
  /// Whether a factor leaves the size as it is. PyTorch then copies, and ignores the factor.
  Expr isCopied() const;
};

using Axes = std::vector<Axis>;

Axes spatialAxes(Trace &trace, const Shape &input, const Shape &output, const Factors &factors);
Shape resizedShape(const Shape &input, const Axes &axes);
Expr isCopied(const Axes &axes);
Val copyOr(const Expr &isCopied, const Val &x, const Val &resized);
/// The end of a signature: a factor for each of `count` axes.
const char *scaleParameters(int count);

/// The positions along one axis of `grid`, as a tensor that broadcasts to it.
Val positionsOn(Trace &trace, const Grid &grid, int axis);

/// `round((position + half / 2) * scale)`, where PyTorch's scale is an f32 whose rounding decides.
struct NearestRule {
  Expr from, to; ///< The sizes that the positions and the results run over.
  std::optional<Ratio> ratio;
  std::optional<double> scale; ///< If it is not `to / from`.
  bool addsHalf = false, roundsUp = false;

  Expr exactly(const Expr &position) const;
  /// Whether `exactly` agrees with f32 arithmetic: for a scale that f32 holds, or by trial.
  bool isExact() const;
  Val inFloats(const Val &positions) const;
};

// In these two, the axis `number` of `grid` runs over the outputs.

Expr nearestSource(Trace &trace, Grid &grid, int number, const Axis &axis, bool isCentred);

struct Tap {
  Expr source;
  Val weight;
};

/// `linearWeights` or `cubicWeights`.
using Weigh = Vals (*)(const Val &fraction);

std::vector<Tap> tapsAt(Trace &trace, Grid &grid, int number, const Axis &axis, bool alignsCorners,
                        Weigh weigh, DType type);

/// A filter that is `width` elements wide, as a function of the distance from its centre.
struct Filter {
  int width;
  Val (*weigh)(const Val &distance);
};

extern const Filter triangleFilter, cubicFilter;

/// The taps of an antialiasing filter. To shrink an axis, it widens until it sees every input.
struct FilterTaps {
  FilterTaps(const Val &x, int number, const Axis &axis, bool alignsCorners, Filter filter);

  /// That of `x` with the outputs along the axis `number`, and the taps along one more axis.
  Shape shape;
  // These broadcast to it.
  Val sources;
  Val counts;  ///< Whether a tap is within the filter and the input.
  Val weights; ///< They do not yet add up to 1.
};

} // namespace fusec::resampling
