// The table of operations on elements, and the meaning of each.
#include "fusec/Support/ScalarOp.h"

#include "SpecialFunctions.h"
#include "fusec/Support/Error.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <numeric>
#include <utility>

namespace fusec {
namespace {

constexpr double notANumber = std::numeric_limits<double>::quiet_NaN();

constexpr ScalarOpInfo scalarOps[] = {
#define SCALAR_OP(Name, spelling, arity, operands, cost)                                           \
  {spelling, arity, OperandTypes::operands, cost},
#include "fusec/Support/ScalarOps.def"
};

Literal convert(Literal value, DType type) {
  if (value.type == type)
    return value;
  return isFloat(value.type) ? Literal::ofFloat(type, value.toFloat())
                             : Literal::ofInt(type, value.toInt());
}

template <typename Number> bool compare(ScalarOp op, Number a, Number b) {
  switch (op) {
  case ScalarOp::Eq: return a == b;
  case ScalarOp::Ne: return a != b;
  case ScalarOp::Lt: return a < b;
  default: return a <= b;
  }
}

uint64_t magnitude(int64_t value) {
  return value < 0 ? 0 - static_cast<uint64_t>(value) : static_cast<uint64_t>(value);
}

uint64_t integerPower(int64_t base, int64_t exponent) {
  if (exponent < 0 && magnitude(base) != 1)
    return 0;
  uint64_t result = 1;
  auto square = static_cast<uint64_t>(base);
  for (uint64_t rest = magnitude(exponent); rest != 0; rest >>= 1, square *= square)
    if ((rest & 1) != 0)
      result *= square;
  return result;
}

/// The result's low bits, for integers and bool.
uint64_t integerResult(ScalarOp op, Literal first, Literal second) {
  const uint64_t a = first.bits, b = second.bits;
  const int64_t x = first.toInt(), y = second.toInt();
  const uint64_t width = uint64_t{8} * byteSize(first.type);
  switch (op) {
  case ScalarOp::Neg: return 0 - a;
  case ScalarOp::Abs: return magnitude(x);
  case ScalarOp::Add: return a + b;
  case ScalarOp::Sub: return a - b;
  case ScalarOp::Mul: return a * b;
  case ScalarOp::Div: return y == 0 ? 0 : y == -1 ? 0 - a : x / y;
  case ScalarOp::Rem: return y == 0 || y == -1 ? 0 : x % y;
  case ScalarOp::Min: return std::min(x, y);
  case ScalarOp::Max: return std::max(x, y);
  case ScalarOp::Not: return first.type == DType::Bool ? a ^ 1 : ~a;
  case ScalarOp::And: return a & b;
  case ScalarOp::Or: return a | b;
  case ScalarOp::Xor: return a ^ b;
  case ScalarOp::Shl: return b < width ? a << b : 0;
  case ScalarOp::Shr: return x >> (b < width ? b : 63);
  case ScalarOp::ShrUnsigned: return b < width ? a >> b : 0;
  case ScalarOp::DivUnsigned: return b == 0 ? 0 : a / b;
  case ScalarOp::MulHighUnsigned:
    return static_cast<uint64_t>((static_cast<__uint128_t>(a) * b) >> width);
  case ScalarOp::Gcd: return std::gcd(magnitude(x), magnitude(y));
  case ScalarOp::IntPow: return integerPower(x, y);
  default: bug("{} does not take {}", info(op).name, toString(first.type));
  }
}

/// Keeps NaN, and takes -0 to be below 0.
double minimum(double a, double b) {
  if (std::isnan(a) || std::isnan(b))
    return notANumber;
  return a < b || (a == b && std::signbit(a)) ? a : b;
}

double sigmoid(double x) {
  double decay = std::exp(-std::fabs(x));
  return (x < 0 ? decay : 1) / (1 + decay);
}

/// The polynomial after those of degrees `k - 1` and `k`.
double nextPolynomial(ScalarOp op, double x, double scale, double k, double older, double newer) {
  switch (op) {
  case ScalarOp::Chebyshev: return (x + x) * newer - older;
  case ScalarOp::Hermite: return scale * (x * newer - k * older);
  case ScalarOp::Laguerre: return ((k + k + 1 - x) * newer - k * older) / (k + 1);
  default: return ((k + k + 1) * x * newer - k * older) / (k + 1);
  }
}

double polynomial(ScalarOp op, double x, double degree, double third) {
  double older = 1;
  double newer = op == ScalarOp::Chebyshev ? third : nextPolynomial(op, x, third, 0, 0, 1);
  for (int64_t k = 1; double(k) < degree && !std::isnan(newer); ++k)
    older = std::exchange(newer, nextPolynomial(op, x, third, double(k), older, newer));
  return newer;
}

/// In f64. Rounding that to f32 gives what f32 arithmetic would, since f64 has twice its digits.
double floatResult(ScalarOp op, double a, double b) {
  switch (op) {
  case ScalarOp::Add: return a + b;
  case ScalarOp::Sub: return a - b;
  case ScalarOp::Mul: return a * b;
  case ScalarOp::Div: return a / b;
  case ScalarOp::Rem: return std::fmod(a, b);
  case ScalarOp::Min: return minimum(a, b);
  case ScalarOp::Max: return -minimum(-a, -b);
  case ScalarOp::Floor: return std::floor(a);
  case ScalarOp::Ceil: return std::ceil(a);
  case ScalarOp::Trunc: return std::trunc(a);
  case ScalarOp::RoundEven: return std::nearbyint(a);
  case ScalarOp::NextAfter: return std::nextafter(a, b);
  case ScalarOp::Reciprocal: return 1 / a;
  case ScalarOp::Sqrt: return std::sqrt(a);
  case ScalarOp::Rsqrt: return 1 / std::sqrt(a);
  case ScalarOp::Cbrt: return std::cbrt(a);
  case ScalarOp::Hypot: return std::hypot(a, b);
  case ScalarOp::Pow: return std::pow(a, b);
  case ScalarOp::Exp: return std::exp(a);
  case ScalarOp::Exp2: return std::exp2(a);
  case ScalarOp::Expm1: return std::expm1(a);
  case ScalarOp::Sigmoid: return sigmoid(a);
  case ScalarOp::Log: return std::log(a);
  case ScalarOp::Log2: return std::log2(a);
  case ScalarOp::Log10: return std::log10(a);
  case ScalarOp::Log1p: return std::log1p(a);
  case ScalarOp::Sin: return std::sin(a);
  case ScalarOp::Cos: return std::cos(a);
  case ScalarOp::Tan: return std::tan(a);
  case ScalarOp::Asin: return std::asin(a);
  case ScalarOp::Acos: return std::acos(a);
  case ScalarOp::Atan: return std::atan(a);
  case ScalarOp::Atan2: return std::atan2(a, b);
  case ScalarOp::Sinh: return std::sinh(a);
  case ScalarOp::Cosh: return std::cosh(a);
  case ScalarOp::Tanh: return std::tanh(a);
  case ScalarOp::Asinh: return std::asinh(a);
  case ScalarOp::Acosh: return std::acosh(a);
  case ScalarOp::Atanh: return std::atanh(a);
  case ScalarOp::Erf: return std::erf(a);
  case ScalarOp::Erfc: return std::erfc(a);
  case ScalarOp::Erfinv: return inverseErf(a);
  case ScalarOp::Lgamma: return std::lgamma(a);
  case ScalarOp::Erfcx: return scaledErfc(a);
  case ScalarOp::NormalQuantile: return normalQuantile(a);
  case ScalarOp::BesselJ0: return j0(a);
  case ScalarOp::BesselJ1: return j1(a);
  case ScalarOp::BesselY0: return y0(a);
  case ScalarOp::BesselY1: return y1(a);
  case ScalarOp::BesselI0: return besselI(0, a);
  case ScalarOp::BesselI1: return besselI(1, a);
  default: bug("{} does not take floats", info(op).name);
  }
}

Literal evaluateFloat(ScalarOp op, std::span<const Literal> operands) {
  const DType type = operands.front().type;
  const uint64_t sign = uint64_t{1} << (8 * byteSize(type) - 1), bits = operands.front().bits;
  switch (op) {
  case ScalarOp::Neg: return {type, bits ^ sign};
  case ScalarOp::Abs: return {type, bits & ~sign};
  case ScalarOp::CopySign: return {type, (bits & ~sign) | (operands[1].bits & sign)};
  default: break;
  }

  const double a = operands.front().toFloat(), last = operands.back().toFloat();
  const auto single = [](double value) { return static_cast<float>(value); };
  double result = 0;
  if (op == ScalarOp::Fma) {
    double b = operands[1].toFloat();
    result =
        type == DType::F32 ? std::fma(single(a), single(b), single(last)) : std::fma(a, b, last);
  } else if (op == ScalarOp::NextAfter && type == DType::F32) {
    result = std::nextafter(single(a), single(last));
  } else if (isPolynomial(op)) {
    result = polynomial(op, a, operands[1].toFloat(), last);
  } else {
    result = floatResult(op, a, last);
  }
  // Hosts differ in the NaN that they make, and folded constants must not.
  return Literal::ofFloat(type, std::isnan(result) ? notANumber : result);
}

} // namespace

const ScalarOpInfo &info(ScalarOp op) { return scalarOps[static_cast<size_t>(op)]; }

std::optional<ScalarOp> parseScalarOp(std::string_view name) {
  for (size_t i = 0; i < std::size(scalarOps); ++i)
    if (scalarOps[i].name == name)
      return static_cast<ScalarOp>(i);
  return std::nullopt;
}

bool accepts(ScalarOp op, DType operandType) {
  const bool isBool = operandType == DType::Bool;
  const bool isComputedFloat = operandType == DType::F32 || operandType == DType::F64;
  switch (info(op).operands) {
  case OperandTypes::Any: return !isComplex(operandType);
  case OperandTypes::Ordered: return isBool || isInteger(operandType) || isComputedFloat;
  case OperandTypes::Number: return isInteger(operandType) || isComputedFloat;
  case OperandTypes::Float: return isComputedFloat;
  case OperandTypes::Bits: return isBool || isInteger(operandType);
  case OperandTypes::Integer: return isInteger(operandType);
  }
  return false;
}

Literal evaluate(ScalarOp op, DType resultType, std::span<const Literal> operands) {
  ensure(std::ssize(operands) == info(op).arity, "an operation has all its operands");
  const Literal a = operands.front(), b = operands.back();
  if (op == ScalarOp::Bitcast)
    return resultType == DType::Bool ? Literal{resultType, a.bits != 0 ? 1U : 0U}
                                     : Literal{resultType, a.bits};
  if (isCast(op))
    return convert(a, resultType);
  if (op == ScalarOp::Select)
    return operands[a.bits != 0 ? 1 : 2];
  if (isComparison(op)) {
    bool holds =
        isFloat(a.type) ? compare(op, a.toFloat(), b.toFloat()) : compare(op, a.toInt(), b.toInt());
    return {DType::Bool, holds ? 1U : 0U};
  }
  if (isFloat(a.type))
    return evaluateFloat(op, operands);
  return Literal::ofInt(a.type, static_cast<int64_t>(integerResult(op, a, b)));
}

} // namespace fusec
