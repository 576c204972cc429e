// The attributes that convolutions and pools share.
#pragma once

#include "Shared.h"

namespace fusec::onnx {

/// Each list has an item for each spatial axis.
struct Windows {
  /// `taps` is the kernel's shape, unless the node gives that.
  Windows(Site &node, const Var &x, const Shape &taps);

  /// The extent of a window, with its gaps.
  Expr span(size_t k) const { return (kernel[k] - 1) * dilations[k] + 1; }
  bool padsToSame() const { return padding.starts_with("SAME"); }
  /// Shares `total` out between the two ends of an axis.
  void setPadding(size_t k, const Expr &total);
  /// Under SAME_UPPER and SAME_LOWER, pads so that a window starts at each stride.
  void padAutomatically(const Var &x);

  Shape kernel, strides, dilations, before, after;
  std::string padding; ///< `auto_pad`
};

Shape spatialSizes(const Var &x);

} // namespace fusec::onnx
