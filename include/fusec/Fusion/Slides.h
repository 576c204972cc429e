// Nests that reduce a small window at each of many positions, as pools and depthwise convolutions
// do.
#pragma once

#include "fusec/Fusion/Nest.h"

namespace fusec {

/// A load reads the element `step * position + dilation * tap` along one axis of its tensor.
struct Slide {
  int position = 0, tap = 0; ///< Axes of the nest.
  int64_t step = 1, dilation = 1;
};

struct SlidingWindow {
  int load = 0;
  AxisSet taps = 0; ///< All reductions run over these.
  std::vector<Slide> slides;
};

/// Nothing unless neighbouring windows overlap, and one pass over a window gives all its results.
/// Strides are compared at the hints, so the answer guides speed alone.
std::optional<SlidingWindow> findSlidingWindow(const Nest &nest);

} // namespace fusec
