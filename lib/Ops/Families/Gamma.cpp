// The relatives of the gamma function: its logarithmic derivatives, its incomplete forms, and zeta.
#include "Families.h"
#include "Overloads.h"
#include "Series.h"

#include <cmath>
#include <numbers>

namespace fusec {
namespace {

using std::numbers::pi;

/// B(2), B(4), ...
constexpr std::array bernoulli{1.0 / 6,       -1.0 / 30,      1.0 / 42, -1.0 / 30,
                               5.0 / 66,      -691.0 / 2730,  7.0 / 6,  -3617.0 / 510,
                               43867.0 / 798, -174611.0 / 330};
/// From here on, the series in those numbers are exact to f64.
constexpr int asymptoticFrom = 10;

/// The sum over k >= 1 of `B(2k) / divisor(2k) / x^(2k - 2)`.
Val bernoulliSeries(const Val &x, double (*divisor)(double)) {
  std::vector<double> c;
  for (double number : bernoulli)
    c.push_back(number / divisor(2 * double(c.size() + 1)));
  return polynomial(reciprocal(x * x), c);
}

Val isWhole(const Val &x) { return eq(x, floor(x)); }
Val lgamma(const Val &x) { return elementary(ScalarOp::Lgamma, x); }

Val digamma(const Val &x) {
  Val isReflected = lt(x, 0);
  Val y = where(isReflected, 1 - x, x);
  Val far = y + asymptoticFrom;
  Val tail = (bernoulliSeries(far, [](double n) { return n; }) / far + 0.5) / far;
  Val result = log(far) - tail;
  for (int k = asymptoticFrom - 1; k >= 0; --k)
    result = result - reciprocal(k == 0 ? y : y + k);
  Val pole = pi / elementary(ScalarOp::Tan, pi * (x - roundEven(x)));
  return where(isReflected, where(isWhole(x), notANumber, result - pole), result);
}

/// The sum of `(q + k)^-s` for a positive `q`, whose tail is Euler and Maclaurin's.
Val hurwitz(const Val &s, const Val &q) {
  Val exponent = acrossTerms(-s), start = acrossTerms(q);
  Val head =
      sumOfTerms(q.trace(), asymptoticFrom, [&](const Val &k) { return pow(start + k, exponent); });
  Val far = q + asymptoticFrom;
  Val inverseSquare = reciprocal(far * far);
  Val series = 0.0;
  for (int n = 2 * int(bernoulli.size()); n > 0; n -= 2) {
    Val rising = s + (n - 1);
    series = series * rising * (s + n) * inverseSquare + bernoulli[n / 2 - 1] / std::tgamma(n + 1);
  }
  Val power = pow(far, -s);
  Val tail = far / (s - 1) + 0.5;
  return head + where(eq(power, 0), 0, power * (tail + series * s / far));
}

Val zeta(const Val &s, const Val &q) {
  // The terms with negative bases are a difference of two sums over their magnitudes.
  Val isReflected = le(q, 0);
  Val fraction = q - floor(q);
  Val result = hurwitz(s, where(isReflected, fraction, q));
  Val negatives = hurwitz(s, 1 - fraction);
  negatives = negatives - hurwitz(s, 1 - q);
  Val reflected = result + where(isWhole(s * 0.5), negatives, -negatives);
  reflected = where(isWhole(s), reflected, notANumber);
  result = where(isReflected, where(isWhole(q), infinity, reflected), result);
  Val isEndless = eq(q, infinity);
  result = where(lt(s, 1) | isEndless, notANumber, result);
  return where(eq(s, 1), infinity, result);
}

Val trigamma(const Val &x) {
  Val isReflected = lt(x, 0.5);
  Val result = hurwitz(full(x.trace(), {}, 2, DType::F64), where(isReflected, 1 - x, x));
  return where(isReflected, pi * pi / squaredMagnitude(sin(pi * (x - roundEven(x)))) - result,
               result);
}

Val polygamma(Trace &trace, int64_t n, Val x) {
  if (n < 0)
    trace.fail("n", fmt::format("expected an order of at least 0, not {}", n));
  auto derivative = [&](const Val &y) {
    if (n < 2)
      return n == 0 ? digamma(y) : trigamma(y);
    double s = double(n) + 1;
    return (n % 2 ? 1 : -1) * std::tgamma(s) * zeta(full(trace, {}, s, DType::F64), y);
  };
  DType type = isInexact(x.type()) ? x.type() : x.trace().defaultType;
  return laidOutLike(narrowTo(inDouble(derivative, widen(cast(x, type))), type), x);
}

/// The shares of the gamma integral below and above `x`.
struct Shares {
  Val lower, upper;
};

/// By the power series, for `x` below 1.
Shares sharesNearZero(const Val &a, const Val &x) {
  std::vector<double> c = coefficients(19, [](double k) { return -1 / k; });
  Val series = 0.0;
  for (int k = int(c.size()) - 1; k > 0; --k)
    series = (series + c[k] / (a + k)) * x;
  Val nearOne = a * polynomial(a, {-std::numbers::egamma, pi * pi / 12});
  Val logFactorial = where(lt(a, 0x1p-18), nearOne, lgamma(a + 1));
  Val exponent = a * log(x) - logFactorial;
  Val leading = exp(exponent);
  Val rest = leading * (a * series);
  rest = where(eq(leading, 0), 0, rest);
  return {leading + rest, -expm1(exponent) - rest};
}

/// `log(x^a exp(-x) / gamma(a))`. For a large `a`, Stirling's series avoids cancellation.
Val logDensity(const Val &a, const Val &x) {
  Val direct = a * log(x) - x;
  direct = direct - lgamma(a);
  Val excess = (x - a) / a;
  Val logRatio = log1p(excess);
  Val isFarBelow = lt(excess, -0.5);
  logRatio = where(isFarBelow, log(x / a), logRatio);
  Val stirling = 0.5 * log(a / (2 * pi));
  stirling = stirling - bernoulliSeries(a, [](double n) { return n * (n - 1); }) / a;
  Val large = a * (logRatio - excess) + stirling;
  return where(lt(a, asymptoticFrom), direct, large);
}

/// Integrates away from the peak: over `x (1 + r)` above `x`, or over `x exp(-r)` below it.
Shares sharesByIntegral(const Val &a, const Val &x) {
  Val isAbove = ge(x, a);
  Val root = sqrt(x);
  Val width = reciprocal(abs(x - a) + root);
  Val area = integral(x.trace(), [&](const Val &t) {
    Val r = t * acrossTerms(width), order = acrossTerms(a), start = acrossTerms(x);
    Val rise = start * r, fall = order * r;
    Val above = log1p(r);
    above = above * (order - 1) - rise;
    Val below = -(start * expm1(-r) + fall);
    return exp(where(acrossTerms(isAbove), above, below));
  });
  Val near = exp(logDensity(a, x)) * width * area;
  Val far = 1 - near;
  return {where(isAbove, far, near), where(isAbove, near, far)};
}

Val incompleteGamma(Val Shares::*share, const Val &a, const Val &x) {
  Val bySeries = sharesNearZero(a, x).*share, byIntegral = sharesByIntegral(a, x).*share;
  Val result = where(lt(x, 1), bySeries, byIntegral);
  double atZero = share == &Shares::upper ? 1 : 0;
  Val isEndless = eq(x, infinity);
  result = where(isEndless, 1 - atZero, result);
  Val ofEndlessOrder = where(isEndless, notANumber, cast(atZero, DType::F64));
  result = where(eq(a, infinity), ofEndlessOrder, result);
  result = where(eq(x, 0), atZero, result);
  Val ofZeroOrder = where(gt(x, 0), cast(1 - atZero, DType::F64), notANumber);
  result = where(eq(a, 0), ofZeroOrder, result);
  Val isNegative = lt(a, 0);
  return where(isNegative | lt(x, 0), notANumber, result);
}

} // namespace

void addGammaOps(OpTable &ops) {
  ops.add(unaryWithPrim("digamma"), Promote::IntToFloat,
          [](Val x) { return inDouble(digamma, x); });
  ops.add("polygamma(int n, Tensor self)", polygamma);
  ops.add("polygamma_(Tensor(a!) self, int n)", [](Trace &trace, Val x, int64_t n) {
    assign(x, polygamma(trace, n, expectFloat(x)));
    return x;
  });
  ops.add(binary("special_zeta") + binary("prims.zeta") +
              Signatures{"special_zeta.other_scalar(Tensor self, Scalar other)",
                         "special_zeta.self_scalar(Scalar self, Tensor other)"},
          Promote::IntToFloat, [](Val s, Val q) { return inDouble(zeta, s, q); });
  for (auto [name, part] : {std::pair("igamma", &Shares::lower), {"igammac", &Shares::upper}})
    ops.add(binaryWithPrim(name), Promote::Common, [share = part](Val a, Val x) {
      return inDouble(std::bind_front(incompleteGamma, share), expectFloat(a), x);
    });
}

} // namespace fusec
