// Elementwise operations on values: promotion, broadcasting, and complex arithmetic.
#include "ValAccess.h"

#include <algorithm>

namespace fusec {
namespace {

Expr truncDiv(const Expr &a, const Expr &b) {
  return select(ge(a * b, 0), floorDiv(a, b), -floorDiv(-a, b));
}

/// Arithmetic on sizes gives sizes, so that its results can serve as sizes too.
std::optional<Expr> onSizes(ScalarOp op, const Vals &operands) {
  std::vector<Expr> x;
  for (const Val &operand : operands) {
    std::optional<Expr> size = operand.asSize();
    if (!size || !operand.isScalar())
      return std::nullopt;
    x.push_back(*size);
  }
  switch (op) {
  case ScalarOp::Select: return select(x[0], x[1], x[2]);
  case ScalarOp::Neg: return -x[0];
  case ScalarOp::Abs: return max(x[0], -x[0]);
  case ScalarOp::Add: return x[0] + x[1];
  case ScalarOp::Sub: return x[0] - x[1];
  case ScalarOp::Mul: return x[0] * x[1];
  case ScalarOp::Div: return truncDiv(x[0], x[1]);
  case ScalarOp::Rem: return x[0] - x[1] * truncDiv(x[0], x[1]);
  case ScalarOp::Min: return min(x[0], x[1]);
  case ScalarOp::Max: return max(x[0], x[1]);
  case ScalarOp::Eq: return eq(x[0], x[1]);
  case ScalarOp::Ne: return ne(x[0], x[1]);
  case ScalarOp::Lt: return lt(x[0], x[1]);
  case ScalarOp::Le: return le(x[0], x[1]);
  default: break;
  }
  if (operands[0].type() != DType::Bool)
    return std::nullopt;
  switch (op) {
  case ScalarOp::Not: return !x[0];
  case ScalarOp::And: return x[0] && x[1];
  case ScalarOp::Or: return x[0] || x[1];
  case ScalarOp::Xor: return ne(x[0], x[1]);
  default: return std::nullopt;
  }
}

/// The operands already have the types that `op` takes.
Val emit(ScalarOp op, const Vals &operands) {
  Trace *trace = findTrace(operands);
  DType type = isComparison(op) ? DType::Bool : operands.back().type();
  bool isScalar = std::ranges::all_of(operands, &Val::isScalar);

  std::vector<Literal> literals;
  for (const Val &x : operands)
    if (ValAccess::literal(x))
      literals.push_back(*ValAccess::literal(x));
  if (literals.size() == operands.size())
    return ValAccess::withOwner(ValAccess::asScalar(Val(evaluate(op, type, literals)), isScalar),
                                trace);
  if (std::optional<Expr> size = onSizes(op, operands))
    return type == DType::Bool ? trace->truth(*size) : trace->scalar(*size);

  Shape shape = broadcastShape(operands);
  std::vector<Value> nodes;
  const NamedOperand *source = nullptr;
  for (const Val &x : operands) {
    bool fits = x.shape() == shape;
    nodes.push_back(fits || x.rank() == 0 ? x.node(*trace) : expand(x, shape).node());
    if (fits && !source)
      source = ValAccess::source(x);
  }
  bool mayApproximate = op == ScalarOp::Div || op >= ScalarOp::Reciprocal;
  Accuracy accuracy = mayApproximate && type == DType::F32 ? trace->accuracy : Accuracy::Full;
  Val result(*trace, trace->builder.pointwise(op, std::move(nodes), accuracy));
  return ValAccess::withSource(ValAccess::asScalar(result, isScalar), source);
}

const char *describe(OperandTypes types) {
  switch (types) {
  case OperandTypes::Number: return "real numbers other than bools";
  case OperandTypes::Bits: return "integers or bools";
  case OperandTypes::Integer: return "integers";
  default: return "real numbers";
  }
}

[[noreturn]] void refuse(ScalarOp op, const Vals &operands) {
  Trace *trace = findTrace(operands);
  ensure(trace != nullptr, "a formula's own numbers suit their operation");
  const Val &culprit = std::ranges::max(operands, {}, &Val::type);
  trace->fail(culprit, fmt::format("expected {}", describe(info(op).operands)));
}

bool eitherComplex(const Val &a, const Val &b) {
  return isComplex(a.type()) || isComplex(b.type());
}

bool bothBoolTensors(const Val &a, const Val &b) {
  return a.type() == DType::Bool && b.type() == DType::Bool && !(a.isScalar() && b.isScalar());
}

/// Smith's method, which keeps the denominator from overflowing.
Val divideComplex(const Val &x, const Val &y) {
  Val a = real(x), b = imag(x), c = real(y), d = imag(y);
  Val absC = abs(c), absD = abs(d);
  Val isWide = ge(absC, absD);
  Val major = where(isWide, c, d), minor = where(isWide, d, c);
  Val p = where(isWide, a, b), q = where(isWide, b, a);
  Val ratio = minor / major;
  Val scale = 1 / (major + minor * ratio);
  Val re = (p + q * ratio) * scale;
  Val im = (q - p * ratio) * scale;
  im = where(isWide, im, -im);
  Val isZero = eq(y, 0);
  re = where(isZero, a / absC, re);
  return makeComplex(re, where(isZero, b / absD, im));
}

/// Calls `function` with both operands in their common type.
template <typename F> Val inCommonType(const Val &a, const Val &b, F function) {
  DType type = commonType({a, b});
  bool isScalar = a.isScalar() && b.isScalar();
  auto promoted = [&](const Val &x) {
    return convert(x, isComplex(x.type()) ? type : realType(type), isScalar);
  };
  Val first = promoted(a);
  return function(first, promoted(b));
}

} // namespace

Val pointwise(ScalarOp op, const Vals &operands) {
  bool isScalar = std::ranges::all_of(operands, &Val::isScalar);
  DType type = opmathType(commonType(operands));
  if (info(op).operands == OperandTypes::Float && !isInexact(type))
    type = isScalar ? DType::F64 : DType::F32;
  if (isScalar && type == DType::Bool && !accepts(op, type))
    type = DType::I64;
  if (isComplex(type) || !accepts(op, type))
    refuse(op, operands);
  Vals converted;
  for (const Val &x : operands)
    converted.push_back(convert(x, type, isScalar));
  return emit(op, converted);
}

Val where(const Val &condition, const Val &a, const Val &b) {
  if (condition.type() != DType::Bool)
    condition.trace().fail(condition, "expected a bool condition");
  bool isScalar = condition.isScalar() && a.isScalar() && b.isScalar();
  DType type = isScalar ? commonType({a, b}) : resultType({a, b});
  Val x = convert(a, type, isScalar), y = convert(b, type, isScalar);
  Val re = emit(ScalarOp::Select, {condition, real(x), real(y)});
  if (!isComplex(type))
    return re;
  return makeComplex(re, emit(ScalarOp::Select, {condition, imag(x), imag(y)}));
}

Val operator+(const Val &a, const Val &b) {
  if (!eitherComplex(a, b))
    return pointwise(bothBoolTensors(a, b) ? ScalarOp::Or : ScalarOp::Add, {a, b});
  return inCommonType(a, b, [](const Val &x, const Val &y) {
    Val re = real(x) + real(y);
    return makeComplex(re, imag(x) + imag(y));
  });
}

Val operator-(const Val &a, const Val &b) {
  if (!eitherComplex(a, b))
    return pointwise(ScalarOp::Sub, {a, b});
  return inCommonType(a, b, [](const Val &x, const Val &y) {
    Val re = real(x) - real(y);
    return makeComplex(re, imag(x) - imag(y));
  });
}

Val operator*(const Val &a, const Val &b) {
  if (!eitherComplex(a, b))
    return pointwise(bothBoolTensors(a, b) ? ScalarOp::And : ScalarOp::Mul, {a, b});
  return inCommonType(a, b, [](const Val &x, const Val &y) {
    if (!isComplex(x.type()))
      return mapParts(y, [&](const Val &part) { return x * part; });
    if (!isComplex(y.type()))
      return mapParts(x, [&](const Val &part) { return part * y; });
    Val re = real(x) * real(y) - imag(x) * imag(y);
    return makeComplex(re, real(x) * imag(y) + imag(x) * real(y));
  });
}

Val operator/(const Val &a, const Val &b) {
  if (!eitherComplex(a, b)) {
    if (isFloat(a.type()) || isFloat(b.type()))
      return pointwise(ScalarOp::Div, {a, b});
    bool isScalar = a.isScalar() && b.isScalar();
    DType type = isScalar ? DType::F64 : DType::F32;
    return emit(ScalarOp::Div, {convert(a, type, isScalar), convert(b, type, isScalar)});
  }
  return inCommonType(a, b, [](const Val &x, const Val &y) {
    if (isComplex(y.type()))
      return divideComplex(x, y);
    return mapParts(x, [&](const Val &part) { return part / y; });
  });
}

Val operator-(const Val &a) {
  return mapParts(a, [](const Val &part) { return pointwise(ScalarOp::Neg, {part}); });
}

Val abs(const Val &x) {
  return isComplex(x.type()) ? hypot(real(x), imag(x)) : pointwise(ScalarOp::Abs, {x});
}

Val eq(const Val &a, const Val &b) {
  if (!eitherComplex(a, b))
    return pointwise(ScalarOp::Eq, {a, b});
  return inCommonType(a, b, [](const Val &x, const Val &y) {
    Val re = eq(real(x), real(y));
    return re & eq(imag(x), imag(y));
  });
}

Val ne(const Val &a, const Val &b) {
  return eitherComplex(a, b) ? ~eq(a, b) : pointwise(ScalarOp::Ne, {a, b});
}

Val lt(const Val &a, const Val &b) { return pointwise(ScalarOp::Lt, {a, b}); }
Val le(const Val &a, const Val &b) { return pointwise(ScalarOp::Le, {a, b}); }

Val operator~(const Val &a) { return pointwise(ScalarOp::Not, {a}); }
Val operator&(const Val &a, const Val &b) { return pointwise(ScalarOp::And, {a, b}); }
Val operator|(const Val &a, const Val &b) { return pointwise(ScalarOp::Or, {a, b}); }
Val operator^(const Val &a, const Val &b) { return pointwise(ScalarOp::Xor, {a, b}); }
Val operator<<(const Val &a, const Val &b) { return pointwise(ScalarOp::Shl, {a, b}); }
Val operator>>(const Val &a, const Val &b) { return pointwise(ScalarOp::Shr, {a, b}); }

Val minimum(const Val &a, const Val &b) { return pointwise(ScalarOp::Min, {a, b}); }
Val maximum(const Val &a, const Val &b) { return pointwise(ScalarOp::Max, {a, b}); }
Val fma(const Val &a, const Val &b, const Val &c) { return pointwise(ScalarOp::Fma, {a, b, c}); }
Val floor(const Val &x) { return pointwise(ScalarOp::Floor, {x}); }
Val ceil(const Val &x) { return pointwise(ScalarOp::Ceil, {x}); }
Val trunc(const Val &x) { return pointwise(ScalarOp::Trunc, {x}); }
Val roundEven(const Val &x) { return pointwise(ScalarOp::RoundEven, {x}); }
Val copySign(const Val &magnitude, const Val &sign) {
  return pointwise(ScalarOp::CopySign, {magnitude, sign});
}
Val hypot(const Val &a, const Val &b) { return pointwise(ScalarOp::Hypot, {a, b}); }
Val atan2(const Val &y, const Val &x) { return pointwise(ScalarOp::Atan2, {y, x}); }

} // namespace fusec
