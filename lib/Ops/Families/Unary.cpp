// Elementwise functions of one tensor.
#include "Families.h"
#include "Overloads.h"
#include "fusec/Ops/Maths.h"

#include <cmath>
#include <numbers>

namespace fusec {
namespace {

void addElementary(OpTable &ops) {
  using enum ScalarOp;
  auto add = [&](const Signatures &signatures, ScalarOp op, Autocast autocast) {
    ops.add(signatures, Promote::IntToFloat, autocast, [op](Val x) { return elementary(op, x); });
  };
  for (ScalarOp op : {Acosh, Asinh, Atan, Atanh, Cos, Erf, Erfc, Exp2, Lgamma, Sin, Sqrt, Tanh})
    add(unaryWithPrim(std::string(info(op).name)), op, Autocast::None);
  for (ScalarOp op :
       {Acos, Asin, Cosh, Exp, Expm1, Log, Log10, Log1p, Log2, Reciprocal, Rsqrt, Sinh, Tan})
    add(unaryWithPrim(std::string(info(op).name)), op, Autocast::Fp32);
  add({"erfinv(Tensor self)", "prims.erf_inv(Tensor self)"}, Erfinv, Autocast::Fp32);
  add("prims.cbrt(Tensor self)", Cbrt, Autocast::None);
  add("sigmoid(Tensor self)", Sigmoid, Autocast::None);

  ops.add("logit(Tensor self, float? eps=None)", Promote::IntToFloat,
          [](Val x, std::optional<Val> eps) {
            expectReal(x);
            if (eps) {
              Val low = cast(where(lt(*eps, 0), -infinity, *eps), x.type());
              x = where(lt(x, low), low, minimum(x, 1 - low));
            }
            return log(x / (1 - x));
          });
}

void addRounding(OpTable &ops) {
  using enum ScalarOp;
  for (auto [name, rounding] :
       {std::pair{"ceil", Ceil}, {"floor", Floor}, {"round", RoundEven}, {"trunc", Trunc}})
    ops.add(unaryWithPrim(name), Promote::Common, [op = rounding](Val x) {
      return isInteger(expectNotBool(expectReal(x)).type()) ? x : pointwise(op, {x});
    });

  ops.add("round.decimals(Tensor self, *, int decimals)", Promote::Common,
          [](Val x, int64_t decimals) {
            expectFloat(x);
            double scale = std::pow(10.0, std::abs(double(decimals)));
            return decimals < 0 ? roundEven(x / scale) * scale : roundEven(x * scale) / scale;
          });

  ops.add("frac(Tensor self)", Promote::Common, [](Val x) { return x - trunc(expectFloat(x)); });
}

Val sign(const Val &x) {
  if (expectReal(x).type() == DType::Bool)
    return x;
  return cast(gt(x, 0), x.type()) - cast(lt(x, 0), x.type());
}

void addSigns(OpTable &ops) {
  ops.add(unaryWithPrim("abs"), Promote::Common,
          [](Val x) { return x.type() == DType::Bool ? x : abs(x); });
  ops.add("abs_(Tensor(a!) self)", [](Trace &trace, Val x) {
    assign(x, trace.call("abs", {expectReal(x)}));
    return x;
  });
  ops.add(unaryWithPrim("neg"), Promote::Common, [](Val x) { return -expectNotBool(x); });
  ops.add(unaryWithPrim("sign"), Promote::Common, [](Val x) { return sign(x); });

  ops.add("sgn(Tensor self)", Promote::Common, [](Val x) {
    if (!isComplex(x.type()))
      return sign(x);
    Val modulus = abs(x);
    return where(eq(modulus, 0), 0, makeComplex(real(x) / modulus, imag(x) / modulus));
  });

  ops.add("angle(Tensor self)", Promote::IntToFloat, [](Val x) {
    if (isComplex(x.type()))
      return atan2(imag(x), real(x));
    return where(lt(x, 0), std::numbers::pi, where(isNan(x), x, 0));
  });
}

Vals frexp(const Val &x) {
  bool isDouble = expectFloat(x).type() == DType::F64;
  int fractionBits = isDouble ? 52 : 23;
  int64_t exponentMask = isDouble ? 0x7ff : 0xff;
  int64_t exponentOfHalf = exponentMask / 2 - 1;

  Val isTiny = lt(abs(x), 0x1p-64); // Scaling makes denormals normal.
  Val bits = bitcast(where(isTiny, x * 0x1p64, x), isDouble ? DType::I64 : DType::I32);
  Val exponent = cast(((bits >> fractionBits) & exponentMask) - exponentOfHalf, DType::I32);
  Val mantissa = (bits & ~(exponentMask << fractionBits)) | (exponentOfHalf << fractionBits);
  Val isRegular = isFinite(x) & ne(x, 0);
  return {where(isRegular, bitcast(mantissa, x.type()), x),
          where(isRegular, where(isTiny, exponent - 64, exponent), 0)};
}

double largestFinite(DType type) {
  Literal highest = Literal::highest(type);
  highest.bits -= std::isinf(highest.toFloat()) ? 1 : 0;
  return highest.toFloat();
}

Val nanToNum(Val x, std::optional<Val> nan, std::optional<Val> above, std::optional<Val> below) {
  if (isComplex(x.type()))
    return makeComplex(nanToNum(real(x), nan, above, below), nanToNum(imag(x), nan, above, below));
  if (!isFloat(x.type()))
    return x;
  double largest = largestFinite(x.type());
  Val result = where(eq(x, infinity), above.value_or(largest), x);
  result = where(eq(x, -infinity), below.value_or(-largest), result);
  return where(isNan(x), nan.value_or(0.0), result);
}

Val extremeValue(DType type, bool isLargest) {
  if (isInexact(type))
    return (isLargest ? 1 : -1) * largestFinite(realType(type));
  int64_t value = (isLargest ? Literal::highest(type) : Literal::lowest(type)).toInt();
  return type == DType::Bool ? Val(value != 0) : Val(value);
}

} // namespace

void addUnaryOps(OpTable &ops) {
  ops.add("prims.maximum_value(ScalarType dtype) -> Scalar",
          [](DType type) { return extremeValue(type, true); });
  ops.add("prims.minimum_value(ScalarType dtype) -> Scalar",
          [](DType type) { return extremeValue(type, false); });
  addElementary(ops);
  addRounding(ops);
  addSigns(ops);
  ops.add("square(Tensor self)", Promote::Common, Autocast::Fp32,
          [](Val x) { return x.type() == DType::Bool ? cast(x, DType::I64) : x * x; });
  ops.add({"frexp.Tensor(Tensor self) -> (Tensor mantissa, Tensor exponent)",
           "prims.frexp(Tensor self) -> (Tensor mantissa, Tensor exponent)"},
          Promote::Widen, [](Val x) { return frexp(x); });
  ops.add("nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None)",
          Promote::Select, nanToNum);
}

} // namespace fusec
