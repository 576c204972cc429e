// Bessel functions, and Airy's, which is one of order 1/3.
#include "Families.h"
#include "Overloads.h"
#include "Series.h"

#include <cmath>
#include <numbers>

namespace fusec {
namespace {

using std::numbers::pi;

/// PyTorch gives NaN at the infinities, where these functions have limits.
Val nanAtInfinity(const Val &x, const Val &result) {
  return where(isInfinite(x), notANumber, result);
}

/// `exp(-|x|) I(x)`
Val scaledI(int order, const Val &x) {
  Val size = abs(x);
  Val near = exp(-size);
  near = near * elementary(order == 0 ? ScalarOp::BesselI0 : ScalarOp::BesselI1, x);
  auto ratio = [order](double k) { return ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k); };
  Val far = polynomial(reciprocal(size), coefficients(12, ratio));
  far = far * rsqrt(size) / std::sqrt(2 * pi);
  far = order == 0 ? far : copySign(far, x);
  return where(lt(size, 64), near, far);
}

/// K by its power series, up to 2.
Val seriesForK(int order, const Val &x) {
  std::vector<double> plain = coefficients(14, [order](double k) { return 1 / (k * (k + order)); });
  std::vector<double> weighted;
  double harmonic = 0;
  for (double c : plain) {
    double next = harmonic + 1 / double(weighted.size() + 1);
    weighted.push_back(c *
                       ((order == 0 ? harmonic : (harmonic + next) / 2) - std::numbers::egamma));
    harmonic = next;
  }
  Val half = x * 0.5;
  Val square = half * half;
  Val total = log(half);
  total = total * polynomial(square, plain);
  total = total - polynomial(square, weighted);
  if (order == 0)
    return -total;
  total = fma(half, total, reciprocal(x));
  return where(eq(x, 0), infinity, total);
}

/// `exp(x) K(x)` from 2 on, by the trapezoidal rule. It is the integral over all u of
/// `exp(-u^2) (1 + u^2 / x)^order / sqrt(2 x + u^2)`.
Val integralForK(int order, const Val &x) {
  constexpr double step = 0.3125;
  Val twice = x + x, inverse = reciprocal(x);
  Val total = 0.0;
  for (int k = 20; k >= 0; --k) {
    double square = k * step * k * step;
    Val term = rsqrt(twice + square);
    if (order == 1)
      term = term * fma(inverse, square, 1.0);
    total = fma(term, (k == 0 ? 1 : 2) * step * std::exp(-square), total);
  }
  return total;
}

Val besselK(int order, bool isScaled, const Val &x) {
  Val near = seriesForK(order, x), far = integralForK(order, x);
  if (isScaled)
    near = near * exp(x);
  else
    far = far * exp(-x);
  return where(le(x, 2), near, far);
}

Val airyNearZero(const Val &x) {
  Val cube = x * x * x;
  Val even = polynomial(cube, coefficients(13, [](double k) { return 1 / (3 * k * (3 * k - 1)); }));
  Val odd = polynomial(cube, coefficients(13, [](double k) { return 1 / (3 * k * (3 * k + 1)); }));
  double value = 1 / (std::cbrt(9.0) * std::tgamma(2.0 / 3));
  double slope = -1 / (std::cbrt(3.0) * std::tgamma(1.0 / 3));
  even = even * value;
  return even + odd * x * slope;
}

/// From the integral of `exp(-t) (t + t^2 / 2z)^(-1/6)`, where z is imaginary for a negative `x`.
Val airyFarOut(const Val &x) {
  Val root = sqrt(abs(x));
  Val z = abs(x) * root / 1.5;
  Val isPositive = gt(x, 0);
  Val area = integral(x.trace(), [&](const Val &t) {
    Val r = t / acrossTerms(z + z);
    Val decays = acrossTerms(isPositive);
    Val modulus = hypot(1.0, r);
    modulus = where(decays, 1 + r, modulus);
    Val phase = elementary(ScalarOp::Atan, r) / 6 + pi / 4;
    Val wave = where(decays, 1, cos(acrossTerms(z) - phase));
    return exp(log(t * modulus) / -6 - t) * wave;
  });
  Val envelope = where(isPositive, exp(-z) / 2, 1);
  area = area * envelope;
  return area * rsqrt(root * pi) / std::tgamma(5.0 / 6);
}

Val airy(const Val &x) {
  Val near = airyNearZero(x), far = airyFarOut(x);
  return nanAtInfinity(x, where(lt(abs(x), 2), near, far));
}

Val sphericalJ0(const Val &x) {
  Val result = sin(x) / x;
  result = where(eq(x, 0), 1, result);
  return where(isInfinite(x), 0, result);
}

} // namespace

void addBesselOps(OpTable &ops) {
  using enum ScalarOp;
  auto add = [&](const Signatures &signatures, const std::function<Val(const Val &)> &function) {
    ops.add(signatures, Promote::IntToFloat, [function](Val x) { return inDouble(function, x); });
  };
  auto addFromLibrary = [&](const Signatures &signatures, ScalarOp op) {
    add(signatures, [op](const Val &x) { return nanAtInfinity(x, elementary(op, x)); });
  };
  addFromLibrary(unary("special_bessel_j0") + unary("prims.bessel_j0"), BesselJ0);
  addFromLibrary(unary("special_bessel_j1") + unary("prims.bessel_j1"), BesselJ1);
  addFromLibrary(unary("special_bessel_y0"), BesselY0);
  addFromLibrary(unary("special_bessel_y1"), BesselY1);
  addFromLibrary(unary("i0") + unary("special_modified_bessel_i0") + unary("prims.bessel_i0"),
                 BesselI0);
  addFromLibrary(unary("special_i1") + unary("special_modified_bessel_i1") +
                     unary("prims.bessel_i1"),
                 BesselI1);
  for (int order : {0, 1}) {
    add(unary(fmt::format("special_i{}e", order)) + unary(fmt::format("prims.bessel_i{}e", order)),
        std::bind_front(scaledI, order));
    add(unary(fmt::format("special_modified_bessel_k{}", order)),
        std::bind_front(besselK, order, false));
    add(fmt::format("special_scaled_modified_bessel_k{}(Tensor x)", order),
        std::bind_front(besselK, order, true));
  }
  add("special_airy_ai(Tensor x)", airy);
  add({"special_spherical_bessel_j0(Tensor x)", "prims.spherical_bessel_j0(Tensor self)"},
      sphericalJ0);
}

} // namespace fusec
