// The functions that formulas are written with, beyond the operators of Val.h.
#pragma once

#include "fusec/Ops/Val.h"

#include <limits>

namespace fusec {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double notANumber = std::numeric_limits<double>::quiet_NaN();

// Each gives `x` back, or fails at the operand that it came from.

const Val &expectReal(const Val &x);
const Val &expectFloat(const Val &x);
/// A float or complex tensor.
const Val &expectInexact(const Val &x);
const Val &expectBool(const Val &x);
const Val &expectNotBool(const Val &x);
const Val &expectInteger(const Val &x);
/// A bool or integer tensor.
const Val &expectBits(const Val &x);

// These take every dtype.

Val isInfinite(const Val &x);
Val isFinite(const Val &x);
/// Whether `x` is other than zero.
Val toBool(const Val &x);
/// `x * factor` in the type of `x`, for a number that is often 1.
Val scaled(const Val &x, const Val &factor);
/// `|x|^2`, which is real.
Val squaredMagnitude(const Val &x);

/// A root or transcendental of one real or complex operand.
Val elementary(ScalarOp op, const Val &x);
inline Val reciprocal(const Val &x) { return elementary(ScalarOp::Reciprocal, x); }
inline Val sqrt(const Val &x) { return elementary(ScalarOp::Sqrt, x); }
inline Val rsqrt(const Val &x) { return elementary(ScalarOp::Rsqrt, x); }
inline Val exp(const Val &x) { return elementary(ScalarOp::Exp, x); }
inline Val exp2(const Val &x) { return elementary(ScalarOp::Exp2, x); }
inline Val expm1(const Val &x) { return elementary(ScalarOp::Expm1, x); }
inline Val log(const Val &x) { return elementary(ScalarOp::Log, x); }
inline Val log1p(const Val &x) { return elementary(ScalarOp::Log1p, x); }
inline Val sigmoid(const Val &x) { return elementary(ScalarOp::Sigmoid, x); }
inline Val sin(const Val &x) { return elementary(ScalarOp::Sin, x); }
inline Val cos(const Val &x) { return elementary(ScalarOp::Cos, x); }
inline Val tanh(const Val &x) { return elementary(ScalarOp::Tanh, x); }
inline Val erf(const Val &x) { return elementary(ScalarOp::Erf, x); }

/// As in ATen, small literal exponents become products and roots.
Val pow(const Val &base, const Val &exponent);
/// Python's `//` and `%`.
Val floorDivide(const Val &a, const Val &b);
Val remainder(const Val &a, const Val &b);
inline Val clamp(const Val &x, const Val &low, const Val &high) {
  return minimum(maximum(x, low), high);
}

/// The mean over `axes`, which stay as axes of 1, and each element's deviation from it.
struct Centered {
  Centered(const Val &x, const std::vector<int> &axes);

  Val mean;
  Val deviation;
  Val sumOfSquares; ///< Of the deviations, with the shape of `mean`.
};

} // namespace fusec
