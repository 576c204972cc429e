// The functions of CUDA's library that C's lacks, by series and by iteration.
#include "SpecialFunctions.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace fusec {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double notANumber = std::numeric_limits<double>::quiet_NaN();

/// The sum of a series whose term `k` is the one before it times `ratio(k)`, from a term 0 of 1.
template <typename Ratio> long double sumOfSeries(Ratio ratio) {
  long double total = 1, term = 1;
  for (int k = 1; std::fabs(term) > 0x1p-64 * std::fabs(total); ++k) {
    term *= ratio(static_cast<long double>(k));
    total += term;
  }
  return total;
}

} // namespace

double inverseErf(double y) {
  double size = std::fabs(y);
  if (!(size < 1))
    return size == 1 ? y * infinity : notANumber;
  // Halley's method, from a guess within about a tenth of the root.
  double slopeAtZero = 2 * std::numbers::inv_sqrtpi;
  double x = size < 1e-8 ? size / slopeAtZero : std::sqrt(-std::log1p(-size * size)) * 0.9;
  for (int step = 0; step < 8; ++step) {
    double residual = size < 0.5 ? std::erf(x) - size : (1 - size) - std::erfc(x);
    x -= residual / (slopeAtZero * std::exp(-x * x) + x * residual);
  }
  return std::copysign(x, y);
}

double scaledErfc(double x) {
  if (x > 10)
    return double(sumOfSeries([x](long double k) { return (0.5L - k) / x / x; }) / x *
                  std::numbers::inv_sqrtpi_v<long double>);
  const double square = x * x;
  if (std::isinf(std::exp(square)))
    return infinity;
  // The exponential would magnify the square's rounding error.
  return std::exp(square) * (1 + std::fma(x, x, -square)) * std::erfc(x);
}

double normalQuantile(double p) {
  const double tail = std::fmin(p, 1 - p);
  if (!(tail > 0 && tail < 0.25))
    return tail < 0 ? notANumber : std::numbers::sqrt2 * inverseErf(2 * p - 1);
  // Newton's method on the logarithm of erfc, which is concave.
  const double goal = std::log(2 * tail);
  double x = std::sqrt(-goal);
  for (int step = 0; step < 8; ++step) {
    const double scaled = scaledErfc(x);
    x += (std::log(scaled) - x * x - goal) * scaled / (2 * std::numbers::inv_sqrtpi);
  }
  return std::copysign(std::numbers::sqrt2 * x, p - 0.5);
}

double besselI(int order, double x) {
  if (std::fabs(x) > 720)
    return order == 0 ? infinity : x * infinity;
  const long double half = x / 2.0L;
  const long double total =
      sumOfSeries([&](long double k) { return half * half / (k * (k + order)); });
  return double(order == 0 ? total : total * half);
}

} // namespace fusec
