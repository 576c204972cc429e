// Complex functions, with the branch cuts and special values of C's Annex G. All run in f64, which
// spares c64 both the rounding errors and the overflows of their intermediate values.
#include "ComplexMaths.h"

#include "fusec/Ops/Maths.h"
#include "fusec/Ops/Trace.h"

#include <numbers>

namespace fusec {
namespace {

using std::numbers::pi;

struct Parts {
  Val x, y;
};

Parts wideParts(const Val &z) { return {cast(real(z), DType::F64), cast(imag(z), DType::F64)}; }
Val join(const Parts &z) { return makeComplex(z.x, z.y); }
Parts times(const Parts &z, double factor) { return {z.x * factor, z.y * factor}; }
Parts inverse(const Parts &z) { return wideParts(1.0 / join(z)); }

/// `i * conj(z)`. It turns each odd circular function into its hyperbolic twin, and back.
Parts swapped(const Parts &z) { return {z.y, z.x}; }

/// A product in which zero beats infinity and NaN.
Val timesOrZero(const Val &a, const Val &b) {
  Val product = a * b;
  return where(isNan(product) & (eq(a, 0) | eq(b, 0)), 0.0, product);
}

/// An infinite `x` with an angle `y` that has no sine.
Val isUnbounded(const Parts &z) { return isInfinite(z.x) & ~isFinite(z.y); }

Parts expOf(const Parts &z) {
  // e^x may overflow where its product with the cosine does not.
  Val isLarge = gt(z.x, 700);
  Val first = exp(where(isLarge, z.x * 0.5, z.x));
  Val second = where(isLarge, first, 1.0);
  Val re = first * cos(z.y) * second;
  Val im = timesOrZero(timesOrZero(first, sin(z.y)), second);
  return {where(isUnbounded(z), first, re), im};
}

Parts expm1Of(const Parts &z) {
  Val halfSine = sin(z.y * 0.5);
  return {expm1(z.x) * cos(z.y) - 2 * halfSine * halfSine, exp(z.x) * sin(z.y)};
}

Parts logOf(const Parts &z) {
  Val modulus = hypot(z.x, z.y);
  Val large = maximum(abs(z.x), abs(z.y));
  Val small = minimum(abs(z.x), abs(z.y));
  Val nearOne = 0.5 * log1p(fma(small, small, (large - 1) * (large + 1)));
  return {where(gt(modulus, 0.7) & lt(modulus, 2), nearOne, log(modulus)), atan2(z.y, z.x)};
}

Parts log1pOf(const Parts &z) {
  Parts plain = logOf({z.x + 1, z.y});
  Val nearZero = 0.5 * log1p(fma(z.y, z.y, z.x * (z.x + 2)));
  return {where(lt(hypot(z.x, z.y), 0.5), nearZero, plain.x), plain.y};
}

Parts sqrtOf(const Parts &z) {
  Val large = sqrt(0.5 * abs(z.x) + 0.5 * hypot(z.x, z.y));
  Val small = where(eq(large, 0), 0.0, abs(z.y) / (2 * large));
  Val isLeft = lt(z.x, 0);
  Val isFar = isInfinite(z.y);
  return {where(isFar, infinity, where(isLeft, small, large)),
          where(isFar, z.y, copySign(where(isLeft, large, small), z.y))};
}

Parts sinhOf(const Parts &z) {
  Val re = timesOrZero(elementary(ScalarOp::Sinh, z.x), cos(z.y));
  return {where(isUnbounded(z), infinity, re),
          timesOrZero(elementary(ScalarOp::Cosh, z.x), sin(z.y))};
}

Parts coshOf(const Parts &z) {
  Val re = elementary(ScalarOp::Cosh, z.x) * cos(z.y);
  return {where(isUnbounded(z), infinity, re),
          timesOrZero(elementary(ScalarOp::Sinh, z.x), sin(z.y))};
}

/// Kahan's form, which has no cancellation near the poles.
Parts tanhOf(const Parts &z) {
  Val tangent = elementary(ScalarOp::Tan, z.y);
  Val secantSquared = 1 + tangent * tangent;
  Val sinh = elementary(ScalarOp::Sinh, z.x);
  Val divisor = 1 + secantSquared * sinh * sinh;
  Val re = secantSquared * elementary(ScalarOp::Cosh, z.x) * sinh / divisor;
  Val isSaturated = isInfinite(z.x) | (gt(abs(z.x), 22) & isFinite(z.y));
  Val tail = timesOrZero(4 * tangent / secantSquared, exp(-2 * abs(z.x)));
  return {where(isSaturated, copySign(1.0, z.x), where(eq(z.x, 0), z.x, re)),
          where(isSaturated, tail, where(eq(z.y, 0), z.y, tangent / divisor))};
}

/// The arcsine and arccosine, from Kahan's products of sqrt(1 - z) and sqrt(1 + z).
std::pair<Parts, Parts> arcsOf(const Parts &z) {
  Parts minus = sqrtOf({1 - z.x, -z.y});
  Parts plus = sqrtOf({1 + z.x, z.y});
  Val isFar = isInfinite(z.x) | isInfinite(z.y);
  Val height = elementary(ScalarOp::Asinh, minus.x * plus.y - minus.y * plus.x);
  height = where(isFar, copySign(infinity, z.y), height);
  Val sine = atan2(z.x, where(isFar, abs(z.y), minus.x * plus.x - minus.y * plus.y));
  Val cosine = where(isFar, atan2(abs(z.y), z.x), 2 * atan2(minus.x, plus.x));
  Val isImaginary = eq(z.x, 0);
  return {{where(isImaginary, z.x, sine), height}, {where(isImaginary, pi / 2, cosine), -height}};
}

Parts acoshOf(const Parts &z) {
  Parts arccosine = arcsOf(z).second;
  return {abs(arccosine.y), copySign(arccosine.x, z.y)};
}

Parts atanhOf(const Parts &z) {
  Val x = abs(z.x);
  Val re = 0.25 * log1p(4 * x / ((1 - x) * (1 - x) + z.y * z.y));
  Val im = 0.5 * atan2(2 * z.y, (1 - x) * (1 + x) - z.y * z.y);
  Val isFar = isInfinite(z.x) | isInfinite(z.y);
  return {copySign(where(isFar | eq(x, 0), 0.0, re), z.x),
          where(isFar & ~isNan(z.y), copySign(pi / 2, z.y), im)};
}

Parts sigmoidOf(const Parts &z) {
  Parts power = expOf(times(z, -1));
  return inverse({power.x + 1, power.y});
}

std::optional<Parts> evaluate(ScalarOp op, const Parts &z) {
  switch (op) {
    // clang-format off
  case ScalarOp::Reciprocal: return inverse(z);
  case ScalarOp::Sqrt:       return sqrtOf(z);
  case ScalarOp::Rsqrt:      return inverse(sqrtOf(z));
  case ScalarOp::Exp:        return expOf(z);
  case ScalarOp::Exp2:       return expOf(times(z, std::numbers::ln2));
  case ScalarOp::Expm1:      return expm1Of(z);
  case ScalarOp::Sigmoid:    return sigmoidOf(z);
  case ScalarOp::Log:        return logOf(z);
  case ScalarOp::Log2:       return times(logOf(z), std::numbers::log2e);
  case ScalarOp::Log10:      return times(logOf(z), std::numbers::log10e);
  case ScalarOp::Log1p:      return log1pOf(z);
  case ScalarOp::Sinh:       return sinhOf(z);
  case ScalarOp::Cosh:       return coshOf(z);
  case ScalarOp::Tanh:       return tanhOf(z);
  case ScalarOp::Sin:        return swapped(sinhOf(swapped(z)));
  case ScalarOp::Cos:        return coshOf({-z.y, z.x});
  case ScalarOp::Tan:        return swapped(tanhOf(swapped(z)));
  case ScalarOp::Asin:       return arcsOf(z).first;
  case ScalarOp::Acos:       return arcsOf(z).second;
  case ScalarOp::Atan:       return swapped(atanhOf(swapped(z)));
  case ScalarOp::Asinh:      return swapped(arcsOf(swapped(z)).first);
  case ScalarOp::Acosh:      return acoshOf(z);
  case ScalarOp::Atanh:      return atanhOf(z);
  default:                   return std::nullopt;
    // clang-format on
  }
}

} // namespace

Val complexElementary(ScalarOp op, const Val &z) {
  std::optional<Parts> result = evaluate(op, wideParts(z));
  if (!result)
    return expectReal(z);
  return cast(join(*result), z.type());
}

Val complexPow(const Val &base, const Val &exponent) {
  Val logarithm = join(logOf(wideParts(base)));
  Parts power = expOf(wideParts(logarithm * cast(exponent, DType::C128)));
  return cast(join(power), base.type());
}

} // namespace fusec
