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
constexpr double cubicParameter = -0.75;
inline Vals cubicWeights(const Val &t) {
  constexpr double a = cubicParameter;
  return {outerCubic(t + 1, a), innerCubic(t, a), innerCubic(1 - t, a), outerCubic(2 - t, a)};
}
/// The derivatives of `cubicWeights`.
inline Vals cubicSlopes(const Val &t) {
  constexpr double a = cubicParameter;
  auto inner = [](const Val &d) { return (3 * (a + 2) * d - 2 * (a + 3)) * d; };
  auto outer = [](const Val &d) {
    Val rest = a * (d - 2);
    return rest * (3 * d - 4);
  };
  return {outer(t + 1), inner(t), -inner(1 - t), -outer(2 - t)};
}

} // namespace fusec
