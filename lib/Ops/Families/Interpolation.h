// The weights with which neighbouring elements blend.
#pragma once

#include "fusec/Ops/Val.h"

namespace fusec {

/// Keys' cubic convolution kernel with the parameter `a`, at distances up to 1 and from 1 to 2.
inline Val innerCubic(const Val &d, double a) { return ((a + 2) * d - (a + 3)) * d * d + 1; }
inline Val outerCubic(const Val &d, double a) { return ((a * d - 5 * a) * d + 8 * a) * d - 4 * a; }

// For a sample that lies the fraction `t` of the way between the two middle elements.

inline Vals linearWeights(const Val &t) { return {1 - t, t}; }
inline Vals cubicWeights(const Val &t) {
  constexpr double a = -0.75;
  return {outerCubic(t + 1, a), innerCubic(t, a), innerCubic(1 - t, a), outerCubic(2 - t, a)};
}

} // namespace fusec
