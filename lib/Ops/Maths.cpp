// Checks of dtypes, and functions that several families of ops share.
#include "fusec/Ops/Maths.h"

#include "ComplexMaths.h"
#include "fusec/Ops/Trace.h"

namespace fusec {
namespace {

const Val &expectType(const Val &x, bool holds, std::string_view what) {
  expect(x, holds, what);
  return x;
}

std::optional<Val> literalPower(const Val &x, double exponent) {
  if (exponent == 0)
    return x.isScalar() ? Val(1) : fullLike(x, 1);
  if (exponent == 1)
    return x;
  if (exponent == 2)
    return x * x;
  if (exponent == 3)
    return x * x * x;
  if (!isInexact(x.type()))
    return std::nullopt;
  if (exponent == 0.5)
    return sqrt(x);
  if (exponent == -0.5)
    return rsqrt(x);
  if (exponent == -1)
    return reciprocal(x);
  if (exponent == -2)
    return reciprocal(x * x);
  return std::nullopt;
}

/// Whether C's remainder of a division by `b` differs from Python's.
Val hasWrongSign(const Val &rest, const Val &b) {
  Val isNegative = lt(rest, 0);
  Val differs = isNegative ^ lt(b, 0);
  return differs & ne(rest, 0);
}

/// Sizes stay sizes, so that they can shape tensors.
std::optional<Val> onSizes(Expr (*op)(const Expr &, const Expr &), const Val &a, const Val &b) {
  if (!a.isScalar() || !b.isScalar() || !a.asSize() || !b.asSize())
    return std::nullopt;
  return (a.constant() ? b : a).trace().scalar(op(*a.asSize(), *b.asSize()));
}

} // namespace

const Val &expectReal(const Val &x) { return expectType(x, !isComplex(x.type()), "a real dtype"); }
const Val &expectFloat(const Val &x) { return expectType(x, isFloat(x.type()), "a float dtype"); }
const Val &expectInexact(const Val &x) {
  return expectType(x, isInexact(x.type()), "a float or complex dtype");
}
const Val &expectBool(const Val &x) {
  return expectType(x, x.type() == DType::Bool, "a bool tensor");
}
const Val &expectNotBool(const Val &x) {
  return expectType(x, x.type() != DType::Bool, "a dtype other than bool");
}
const Val &expectInteger(const Val &x) {
  return expectType(x, isInteger(x.type()), "an integer dtype");
}
const Val &expectBits(const Val &x) {
  return expectType(x, !isInexact(x.type()), "a bool or integer dtype");
}

Val isInfinite(const Val &x) {
  if (isComplex(x.type()))
    return isInfinite(real(x)) | isInfinite(imag(x));
  return isFloat(x.type()) ? eq(abs(x), infinity) : ne(x, x);
}

Val isFinite(const Val &x) {
  if (isComplex(x.type()))
    return isFinite(real(x)) & isFinite(imag(x));
  return isFloat(x.type()) ? lt(abs(x), infinity) : eq(x, x);
}

Val toBool(const Val &x) { return x.type() == DType::Bool ? x : ne(x, 0); }

Val scaled(const Val &x, const Val &factor) {
  if (factor.constant() == 1)
    return x;
  if (x.isScalar())
    return x * factor;
  return x * cast(factor, opmathType(x.type()));
}

Val squaredMagnitude(const Val &x) {
  if (!isComplex(x.type()))
    return x * x;
  return squaredMagnitude(real(x)) + squaredMagnitude(imag(x));
}

Val elementary(ScalarOp op, const Val &x) {
  return isComplex(x.type()) ? complexElementary(op, x) : pointwise(op, {x});
}

Val pow(const Val &base, const Val &exponent) {
  DType type = resultType({base, exponent});
  if (std::optional<double> literal = exponent.constant(); literal && base.type() == type)
    if (std::optional<Val> power = literalPower(base, *literal))
      return *power;
  if (isComplex(type))
    return complexPow(cast(base, type), exponent);
  if (!isFloat(type))
    return pointwise(ScalarOp::IntPow, {base, exponent});
  if (base.constant() == 2 && exponent.type() == type)
    return exp2(exponent);
  return pointwise(ScalarOp::Pow, {base, exponent});
}

Val floorDivide(const Val &a, const Val &b) {
  if (std::optional<Val> size = onSizes(floorDiv, a, b))
    return *size;
  Val rest = pointwise(ScalarOp::Rem, {a, b});
  Val quotient = pointwise(ScalarOp::Div, {a, b});
  if (!isFloat(rest.type()))
    return where(hasWrongSign(rest, b), quotient - 1, quotient);
  // floor(a / b) is one too many where the quotient rounds up to an integer.
  Val multiple = (a - rest) / b;
  multiple = where(hasWrongSign(rest, b), multiple - 1, multiple);
  Val below = floor(multiple);
  Val nearest = where(gt(multiple - below, 0.5), below + 1, below);
  return where(eq(b, 0), quotient, where(eq(multiple, 0), copySign(0.0, quotient), nearest));
}

Val remainder(const Val &a, const Val &b) {
  if (std::optional<Val> size = onSizes(mod, a, b))
    return *size;
  Val rest = pointwise(ScalarOp::Rem, {a, b});
  return where(hasWrongSign(rest, b), rest + b, rest);
}

Centered::Centered(const Val &x, const std::vector<int> &axes)
    : mean(fusec::mean(x, axes, true)), deviation(x - mean),
      sumOfSquares(sum(squaredMagnitude(deviation), axes, true)) {}

} // namespace fusec
