// An operand that is read through a window, as a convolution's image is.
#pragma once

#include "fusec/Fusion/Matmul.h"

namespace fusec {

/// A load's offset and guard, taken apart. One side of the matrix is *pixels*, the positions of the
/// window. The other is *lines*: the taps, and within each the channels.
struct Window {
  /// Along it the load reads the coordinate `step * position + tap`, and gives 0 outside
  /// `first` to below `end`.
  struct Axis {
    int position = 0; ///< An axis of the nest.
    int64_t step = 1;
    Expr tap; ///< At least 0. It varies with the lines and the batch.
    Expr stride;
    Expr first, end;
    Expr guard = 1;
  };

  int tensor = 0;
  Expr start; ///< Where all coordinates are 0. It varies with the batch alone, as groups do.
  /// False in the gradient of the weights, which sums over the pixels.
  bool sumsLines = true;
  std::vector<Axis> axes; ///< One for each of the pixels', outermost first.
  std::optional<int> channel;
  Expr channelStride;
  Expr channels = 1; ///< Those that exist. Any others are 0.
  /// If set, the lines are 0 from this one on. It varies with the batch, as a stride's phases do.
  std::optional<Expr> usedLines;
  Expr lineGuard = 1; ///< The part of the guard that says so.
  Expr sizeGuard = 1; ///< The part that has no indices.

  /// Whether it is more than a view of its tensor.
  bool repeatsOrPads = false;

  /// Those that it covers at one point of the batch.
  Expr elements() const {
    Expr count = channels;
    for (const Axis &axis : axes)
      count = count * (axis.end - axis.first);
    return count;
  }
  const AxisRun &lineAxes(const Matmul &matmul, const AxisRun &rows) const {
    return sumsLines ? matmul.k : rows;
  }
};

/// `rows` is the side of the product that `factor` has beside K.
std::optional<Window> findWindow(const Matmul &matmul, Value factor, const AxisRun &rows);

/// The product with each window's zeros left to its load's guard, and its channels innermost.
Matmul withPlainWindows(const Matmul &matmul, const std::vector<NestTensor> &tensors);

} // namespace fusec
