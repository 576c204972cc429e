// How many neighbouring results and taps of a window one thread takes at a time.
#pragma once

#include "fusec/Fusion/Slides.h"

namespace fusec {

/// For each axis of the nest, the points that a thread holds in registers.
using Blocking = std::vector<int>;

/// The blocking that is estimated to be fastest at the hints. Neighbouring threads lie along the
/// axis `along`. Vectors along it are considered only `withVectors`.
Blocking chooseBlocking(const Nest &nest, const SlidingWindow &window, int along, bool withVectors,
                        const std::vector<NestTensor> &tensors);

} // namespace fusec
