// Elementwise arithmetic on two operands.
#include "Families.h"
#include "Overloads.h"
#include "Words.h"
#include "fusec/Ops/Maths.h"

#include <algorithm>

namespace fusec {
namespace {

Val timesAlpha(const Val &x, const Val &alpha) {
  if (alpha.type() == DType::Bool)
    expect(alpha, x.type() == DType::Bool, "a number, since the operands are not bool");
  else if (!isInexact(x.type()))
    expect(alpha, isInteger(alpha.type()), "an integer, since the operands are not floats");
  else if (!isComplex(x.type()))
    expectReal(alpha);
  return scaled(x, alpha);
}

Val subtract(const Val &a, const Val &b, const Val &alpha) {
  return expectNotBool(a) - timesAlpha(b, alpha);
}

/// Python subtracts bools, but tensors do not mix with them.
void refuseBools(const Vals &operands) {
  if (!std::ranges::all_of(operands, &Val::isScalar))
    std::ranges::for_each(operands, expectNotBool);
}

/// Operands that have a quotient and a remainder.
const Val &expectDivisible(const Val &x) { return expectNotBool(expectReal(x)); }

Val truncDivide(const Val &a, const Val &b) {
  Val quotient = pointwise(ScalarOp::Div, {expectDivisible(a), b});
  return isFloat(quotient.type()) ? trunc(quotient) : quotient;
}

void addArithmetic(OpTable &ops) {
  auto withAlpha = [](std::string_view name) -> Signatures {
    return {fmt::format("{}.Tensor(Tensor self, Tensor other, *, Scalar alpha=1)", name),
            fmt::format("{}.Scalar(Tensor self, Scalar other, Scalar alpha=1)", name)};
  };
  ops.add(withAlpha("add"), Promote::Common,
          [](Val a, Val b, Val alpha) { return a + timesAlpha(b, alpha); });
  ops.add(withAlpha("sub"), Promote::Common, subtract).checking(refuseBools);
  ops.add(withAlpha("rsub"), Promote::Common,
          [](Val a, Val b, Val alpha) { return subtract(b, a, alpha); })
      .checking(refuseBools);
  ops.add(binary("prims.add"), Promote::Common, [](Val a, Val b) { return a + b; });
  ops.add(binary("prims.sub"), Promote::Common, [](Val a, Val b) { return subtract(a, b, 1); });
  ops.add(tensorOrScalar("mul") + binary("prims.mul"), Promote::Common,
          [](Val a, Val b) { return a * b; });
}

void addDivisions(OpTable &ops) {
  ops.add(tensorOrScalar("div") + tensorOrScalar("true_divide"), Promote::IntToFloat,
          [](Val a, Val b) { return a / b; });
  ops.add({"div.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode)",
           "div.Scalar_mode(Tensor self, Scalar other, *, str? rounding_mode)"},
          Promote::Common, [](Trace &trace, Val a, Val b, std::optional<std::string> mode) {
            if (!mode)
              return trace.call("div", {a, b});
            if (mode != "floor" && mode != "trunc")
              trace.fail("rounding_mode",
                         fmt::format("expected 'trunc', 'floor' or None, but got '{}'", *mode));
            return mode == "floor" ? floorDivide(expectDivisible(a), b) : truncDivide(a, b);
          });
  ops.add(binary("prims.div"), Promote::Common,
          [](Val a, Val b) { return isInteger(a.type()) ? truncDivide(a, b) : a / b; });
  ops.add(
      {"floor_divide(Tensor self, Tensor other)", "floor_divide.Scalar(Tensor self, Scalar other)"},
      Promote::Common, [](Val a, Val b) { return floorDivide(expectDivisible(a), b); });
  ops.add(scalarOnEitherSide("remainder") + binary("prims.remainder"), Promote::Common,
          [](Val a, Val b) { return remainder(expectDivisible(a), b); });
  ops.add(tensorOrScalar("fmod") + binary("prims.fmod"), Promote::Common,
          [](Val a, Val b) { return pointwise(ScalarOp::Rem, {expectDivisible(a), b}); });
  ops.add(binaryWithPrim("gcd"), Promote::Common,
          [](Val a, Val b) { return pointwise(ScalarOp::Gcd, {expectInteger(a), b}); });
}

/// `pick(a, b)`, but a NaN gives way to the other operand.
Val ignoringNan(Val (*pick)(const Val &, const Val &), const Val &a, const Val &b) {
  if (!isFloat(expectReal(a).type()))
    return pick(a, b);
  return where(isNan(a), b, where(isNan(b), a, pick(a, b)));
}

void addExtremes(OpTable &ops) {
  ops.add(binaryWithPrim("maximum") + binary("max.other"), Promote::Common,
          [](Val a, Val b) { return maximum(expectReal(a), b); });
  ops.add(binaryWithPrim("minimum") + binary("min.other"), Promote::Common,
          [](Val a, Val b) { return minimum(expectReal(a), b); });
  ops.add(binaryWithPrim("fmax"), Promote::Common,
          [](Val a, Val b) { return ignoringNan(maximum, a, b); });
  ops.add(binaryWithPrim("fmin"), Promote::Common,
          [](Val a, Val b) { return ignoringNan(minimum, a, b); });
  ops.add({"clamp_min(Tensor self, Scalar min)", "clamp_min.Tensor(Tensor self, Tensor min)"},
          Promote::Common, [](Val x, Val low) { return maximum(expectReal(x), low); })
      .promoting({"self", "min"});
  ops.add({"clamp_max(Tensor self, Scalar max)", "clamp_max.Tensor(Tensor self, Tensor max)"},
          Promote::Common, [](Val x, Val high) { return minimum(expectReal(x), high); })
      .promoting({"self", "max"});
}

Val ldexp(const Val &x, const Val &exponent) {
  if (isComplex(x.type()))
    return x * exp2(exponent);
  // In two steps, since the power may be out of range where the product is not.
  int limit = x.type() == DType::F64 ? 1022 : 126;
  Val excess = clamp(trunc(exponent - clamp(exponent, -limit, limit)), -limit, limit);
  return x * exp2(excess) * exp2(exponent - excess);
}

Val logAddExp(const Val &a, const Val &b) {
  Val isLess = lt(real(expectInexact(a)), real(b));
  Val larger = where(isLess, b, a);
  Val smaller = where(isLess, a, b);
  Val areSameInfinity = isInfinite(real(a)) & eq(real(a), real(b));
  return where(areSameInfinity, a, larger + log1p(exp(smaller - larger)));
}

void addPowers(OpTable &ops) {
  ops.add("pow.Tensor_Scalar(Tensor self, Scalar exponent)", Promote::Common, Autocast::Fp32,
          [](Val base, Val exponent) {
            if (isInteger(base.type()))
              expect(exponent, exponent.constant().value_or(0) >= 0,
                     "no negative power of an integer");
            return pow(base, exponent);
          })
      .promoting({"self", "exponent"});
  ops.add({"pow.Tensor_Tensor(Tensor self, Tensor exponent)",
           "pow.Scalar(Scalar self, Tensor exponent)", "prims.pow(Tensor self, Tensor other)"},
          Promote::Common, Autocast::Fp32,
          [](Val base, Val exponent) { return pow(expectNotBool(base), exponent); });
  ops.add(binary("ldexp.Tensor"), Promote::IntToFloat, [](Val x, Val n) { return ldexp(x, n); });
  ops.add(binary("logaddexp"), Promote::Common, logAddExp);
  ops.add({"xlogy.Tensor(Tensor self, Tensor other)",
           "xlogy.Scalar_Other(Tensor self, Scalar other)",
           "xlogy.Scalar_Self(Scalar self, Tensor other)"},
          Promote::IntToFloat,
          [](Val x, Val y) { return where(eq(expectReal(x), 0) & ~isNan(y), 0, x * log(y)); });
}

Val nextAfter(const Val &from, const Val &to) {
  DType type = expectFloat(from).type();
  if (!isNarrowFloat(type))
    return pointwise(ScalarOp::NextAfter, {from, to});
  expect(from, type != DType::F8E8M0, "a float that has a sign");
  // The next float has the next bit pattern, except that zero steps to the least denormal.
  DType word = signedWordOf(type);
  Val bits = bitcast(from, word);
  Val grows = eq(lt(from, to), gt(from, 0));
  Val least = (bitcast(to, word) & Literal::lowest(word).toInt()) | 1;
  Val next = bitcast(where(eq(from, 0), least, where(grows, bits + 1, bits - 1)), type);
  return where(isNan(from), from, where(isNan(to) | eq(from, to), to, next));
}

void addFloatFunctions(OpTable &ops) {
  ops.add(binaryWithPrim("atan2"), Promote::IntToFloat, Autocast::Promote,
          [](Val y, Val x) { return atan2(expectReal(y), x); });
  ops.add(tensorOrScalar("copysign"), Promote::IntToFloat,
          [](Val magnitude, Val sign) { return copySign(expectReal(magnitude), sign); });
  ops.add(binaryWithPrim("hypot"), Promote::Common,
          [](Val a, Val b) { return hypot(expectFloat(a), b); });
  ops.add(binaryWithPrim("nextafter"), Promote::Select, nextAfter);
}

/// What Python's operators on bits call, such as `__rshift__` for `>>` and `__irshift__` for `>>=`.
void addBitOperators(OpTable &ops) {
  auto add = [&](const std::string &name, const char *self, const std::string &op) {
    ops.add({fmt::format("__{}__.Tensor({} self, Tensor other)", name, self),
             fmt::format("__{}__.Scalar({} self, Scalar other)", name, self)},
            [op](Trace &trace, Val a, Val b) { return trace.call(op, {a, b}); });
  };
  for (const auto &[name, op] : {std::pair<std::string, std::string>{"and", "bitwise_and"},
                                 {"or", "bitwise_or"},
                                 {"xor", "bitwise_xor"},
                                 {"lshift", "bitwise_left_shift"},
                                 {"rshift", "bitwise_right_shift"}}) {
    add(name, "Tensor", op);
    add("i" + name, "Tensor(a!)", op + "_");
  }
}

} // namespace

void addBinaryOps(OpTable &ops) {
  addArithmetic(ops);
  addDivisions(ops);
  addExtremes(ops);
  addPowers(ops);
  addFloatFunctions(ops);
  addBitOperators(ops);
}

} // namespace fusec
