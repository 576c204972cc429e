// The weights with which neighbouring elements blend.
#pragma once

#include "fusec/Ops/Val.h"

namespace fusec {

/// Keys' cubic convolution kernel with the parameter `a`, at distances up to 1 and from 1 to 2.
/// Factored, they lose no digits near their zeros.
inline Val innerCubic(const Val &d, double a) {
  Val factor = ((a + 2) * d - 1) * d - 1;
  return factor * (d - 1);
}
inline Val outerCubic(const Val &d, double a) {
  Val rest = d - 2;
  return a * (d - 1) * rest * rest;
}

// For a sample that lies the fraction `t` of the way between the two middle elements.

inline Vals linearWeights(const Val &t) { return {1 - t, t}; }
inline Vals cubicWeights(const Val &t) {
  constexpr double a = -0.75;
  return {outerCubic(t + 1, a), innerCubic(t, a), innerCubic(1 - t, a), outerCubic(2 - t, a)};
}

} // namespace fusec
