// Values, their types and their casts.
#include "ValAccess.h"

#include <algorithm>

namespace fusec {

Val Val::ofNumber(Literal literal) { return ValAccess::asScalar(Val(literal)); }

Val::Val(double number) : Val(ofNumber(Literal::ofFloat(DType::F64, number))) {}

Val::Val(std::complex<double> number) : Val(ValAccess::join(number.real(), number.imag())) {}

Val::Val(Literal literal) : re{{}, literal}, dtype(literal.type) {}

Val::Val(Trace &trace, Value value)
    : owner(&trace), re{value, {}}, dtype(trace.builder.type(value)) {}

Val Val::number(Trace &trace, Value value) { return ValAccess::asScalar(Val(trace, value)); }

const Shape &Val::shape() const {
  static const Shape none;
  return re.value ? owner->builder.shape(re.value) : none;
}

const Expr &Val::size(int axis) const {
  if (axis < -rank() || axis >= rank())
    trace().fail(*this, fmt::format("expected at least {} axes", axis < 0 ? -axis : axis + 1));
  return shape()[axis < 0 ? axis + rank() : axis];
}

std::optional<double> Val::constant() const {
  if (!re.literal || (isComplex(dtype) && !(im.literal && im.literal->toFloat() == 0)))
    return std::nullopt;
  return re.literal->toFloat();
}

std::optional<Expr> Val::asSize() const {
  if (re.literal && !isInexact(dtype))
    return re.literal->toInt();
  return symbolic;
}

Trace &Val::trace() const {
  ensure(owner != nullptr, "a value belongs to a trace");
  return *owner;
}

Value Val::node(Trace &trace) const {
  ensure(isDefined() && !isComplex(dtype), "a node holds a real value");
  return re.literal ? trace.builder.constant(*re.literal) : re.value;
}

std::string describe(const Val &x) {
  if (!x.isScalar())
    return fmt::format("{}{}", toString(x.type()), toString(x.shape()));
  if (isInexact(x.type()))
    return isComplex(x.type()) ? "complex" : "float";
  return x.type() == DType::Bool ? "bool" : "int";
}

Trace *findTrace(const Vals &operands) {
  auto found = std::ranges::find_if(operands, ValAccess::owner);
  return found == operands.end() ? nullptr : &found->trace();
}

namespace {

int kindOf(DType type) {
  if (isInexact(type))
    return isComplex(type) ? 3 : 2;
  return type == DType::Bool ? 0 : 1;
}

bool allScalars(const Vals &operands) { return std::ranges::all_of(operands, &Val::isScalar); }

/// An operand of a weaker class, such as a 0-d tensor, counts only if it is of a higher kind.
std::optional<DType> overrule(std::optional<DType> strong, std::optional<DType> weak) {
  if (!strong || !weak)
    return strong ? strong : weak;
  if (kindOf(*weak) <= kindOf(*strong))
    return strong;
  return isFloat(*strong) ? complexType(*strong) : *weak;
}

// An f8e8m0 is the exponent field of an f32. These two follow `Literal`'s conversions.
constexpr int fractionBits = 23;
constexpr int topFractionBit = 1 << (fractionBits - 1);

Val encodeE8m0(const Val &x) {
  Val magnitude = bitcast(cast(x, DType::F32), DType::I32) & INT32_MAX;
  Val code = (minimum(magnitude, 255 << fractionBits) + topFractionBit) >> fractionBits;
  return bitcast(cast(where(eq(magnitude, topFractionBit), 0, code), DType::U8), DType::F8E8M0);
}

/// The top bit of the fraction makes 2^-127 of the code 0, and NaN of 255.
Val decodeE8m0(const Val &x) {
  Val code = cast(bitcast(x, DType::U8), DType::I32);
  Val isEnd = le((code + 1) & 255, 1);
  Val field = code << fractionBits;
  return bitcast(where(isEnd, field | topFractionBit, field), DType::F32);
}

Val castReal(ScalarOp op, const Val &x, DType type) {
  if (x.type() == type)
    return ValAccess::asScalar(x, false);
  if (const std::optional<Literal> &literal = ValAccess::literal(x))
    return ValAccess::derived(Val(evaluate(op, type, {&*literal, 1})), x);
  if (op != ScalarOp::Bitcast && type == DType::F8E8M0)
    return encodeE8m0(x);
  if (op != ScalarOp::Bitcast && x.type() == DType::F8E8M0)
    return cast(decodeE8m0(x), type);
  Val result(x.trace(), x.trace().builder.cast(op, x.node(), type));
  if (type == DType::I64 && x.asSize())
    result = ValAccess::withSize(result, *x.asSize());
  return ValAccess::derived(result, x);
}

} // namespace

DType promoteTypes(DType a, DType b) {
  if (a > b)
    std::swap(a, b);
  if (isInteger(a) && isInteger(b) && isUnsigned(a) && !isUnsigned(b) && byteSize(a) >= byteSize(b))
    return a == DType::U8 ? DType::I16 : a == DType::U16 ? DType::I32 : DType::I64;
  if (a == DType::F64 && b == DType::C64)
    return DType::C128;
  if (a != b && isNarrowFloat(a) && isNarrowFloat(b) &&
      (byteSize(a) == byteSize(b) || a == DType::F8E8M0))
    return DType::F32;
  return b;
}

DType resultType(const Vals &operands, DType defaultType) {
  std::optional<DType> tensors, zeroDimensional, numbers;
  for (const Val &x : operands) {
    DType type = x.type();
    if (x.isScalar() && isInexact(type))
      type = isComplex(type) ? complexType(defaultType) : defaultType;
    std::optional<DType> &group = x.isScalar() ? numbers : x.rank() ? tensors : zeroDimensional;
    group = promoteTypes(group.value_or(type), type);
  }
  return overrule(tensors, overrule(zeroDimensional, numbers)).value_or(DType::Bool);
}

DType commonType(const Vals &operands) {
  DType type = resultType(operands);
  return allScalars(operands) && isInexact(type) ? promoteTypes(type, DType::F64) : type;
}

bool canCast(DType from, DType to) { return kindOf(from) <= kindOf(to); }

Val cast(const Val &x, DType type) {
  if (x.type() == type)
    return ValAccess::asScalar(x, false);
  if (isComplex(type)) {
    Val re = cast(real(x), realType(type));
    return ValAccess::join(re, isComplex(x.type()) ? cast(imag(x), realType(type)) : imag(re));
  }
  if (isComplex(x.type()) && type == DType::Bool)
    return cast(ne(x, 0), type);
  return castReal(ScalarOp::Convert, real(x), type);
}

Val convert(const Val &x, DType type, bool staysScalar) {
  return ValAccess::asScalar(cast(x, type), staysScalar);
}

Val widen(const Val &x) { return isNarrowFloat(x.type()) ? cast(x, DType::F32) : x; }

Val narrowTo(const Val &x, DType type) {
  if (x.type() != DType::F32 || !isNarrowFloat(type))
    return cast(x, type);
  return castReal(ScalarOp::Narrow, x, type);
}

Val bitcast(const Val &x, DType type) { return castReal(ScalarOp::Bitcast, x, type); }

Val makeComplex(const Val &real, const Val &imaginary) {
  Vals parts{real, imaginary};
  bool isScalar = allScalars(parts);
  DType type = isScalar ? DType::F64 : realType(complexType(resultType(parts)));
  Trace *trace = findTrace(parts);
  Shape shape = broadcastShape(parts);
  for (Val &part : parts) {
    part = convert(ValAccess::withOwner(part, trace), type, isScalar);
    if (part.shape() != shape)
      part = expand(part, shape);
  }
  return ValAccess::join(parts[0], parts[1]);
}

Val real(const Val &z) { return isComplex(z.type()) ? ValAccess::part(z, false) : z; }

Val imag(const Val &z) {
  if (isComplex(z.type()))
    return ValAccess::part(z, true);
  Val zero = ValAccess::derived(convert(0, z.type(), z.isScalar()), z);
  return z.rank() ? expand(zero, z.shape()) : zero;
}

Val conj(const Val &z) { return isComplex(z.type()) ? ValAccess::join(real(z), -imag(z)) : z; }

} // namespace fusec
