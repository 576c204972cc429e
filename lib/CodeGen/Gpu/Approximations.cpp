// The short instruction sequences that relaxed and fast accuracy allow.
// A `.ftz` form is one instruction; without it, ptxas adds three or more that scale denormals.
#include "Approximations.h"

#include "InlinePtx.h"

#include <numbers>

namespace fusec::codegen {
namespace {

using std::numbers::ln2_v, std::numbers::log10e_v, std::numbers::log2e_v;

class Approximator {
public:
  explicit Approximator(Builder &builder) : b(builder) {}

  Value *relaxed(ScalarOp op, Value *x, Value *y) {
    switch (op) {
    case ScalarOp::Div: return divide(x, y);
    case ScalarOp::Reciprocal: {
      // Scaled like this, both the operand and its reciprocal are normal.
      Value *scale = b.CreateSelect(isSmaller(x, 1), b.f32(0x1p24F), b.f32(0.25F));
      return b.CreateFMul(reciprocal(b.CreateFMul(x, scale)), scale);
    }
    case ScalarOp::Erf: return erf(x);
    case ScalarOp::Sqrt: return ptx("sqrt.approx.f32", x);
    case ScalarOp::Rsqrt: return ptx("rsqrt.approx.f32", x);
    case ScalarOp::Exp: {
      // The result's square root is never denormal unless the result is 0.
      Value *root = exp2(times(x, log2e_v<float> / 2));
      return b.CreateFMul(root, root);
    }
    case ScalarOp::Expm1: return expm1(x);
    case ScalarOp::Sigmoid: {
      // A quarter of 1 + exp(-x) has a normal reciprocal wherever the whole is finite.
      Value *quarterExp = exp2(fma(x, -log2e_v<float>, -2));
      return times(reciprocal(plus(quarterExp, 0.25F)), 0.25F);
    }
    default: return nullptr;
    }
  }

  Value *fast(ScalarOp op, Value *x, Value *y) {
    switch (op) {
    case ScalarOp::Div: return b.CreateFMul(x, reciprocal(y));
    case ScalarOp::Reciprocal: return reciprocal(x);
    case ScalarOp::Sqrt: return ptx("sqrt.approx.ftz.f32", x);
    case ScalarOp::Rsqrt: return ptx("rsqrt.approx.ftz.f32", x);
    case ScalarOp::Exp: return exp2(times(x, log2e_v<float>));
    case ScalarOp::Exp2: return exp2(x);
    case ScalarOp::Expm1: return expm1(x);
    case ScalarOp::Sigmoid: return reciprocal(plus(exp2(times(x, -log2e_v<float>)), 1));
    case ScalarOp::Log: return times(log2(x), ln2_v<float>);
    case ScalarOp::Log2: return log2(x);
    case ScalarOp::Log10: return times(log2(x), ln2_v<double> * log10e_v<double>);
    case ScalarOp::Sin: return ptx("sin.approx.ftz.f32", x);
    case ScalarOp::Cos: return ptx("cos.approx.ftz.f32", x);
    case ScalarOp::Erf: return erf(x);
    case ScalarOp::Tanh: return ptx("tanh.approx.f32", x);
    default: return nullptr;
    }
  }

private:
  /// As `div.full`, but further quotients of the same divisor take two instructions, not five.
  Value *divide(Value *x, Value *y) {
    Value *scale = b.CreateSelect(isSmaller(y, 0x1p126F), b.f32(1), b.f32(0.25F));
    scale = b.CreateSelect(isSmaller(y, 0x1p-126F), b.f32(0x1p24F), scale);
    Value *inverse = reciprocal(b.CreateFMul(y, scale));
    return b.CreateFMul(b.CreateFMul(x, scale), inverse);
  }

  /// Two minimax fits, each good to a relative 2^-21: erf(x) / x near zero, and log2(erfc |x|)
  /// beyond, which keeps falling where erf has reached 1.
  Value *erf(Value *x) {
    Value *slope =
        polynomial(b.CreateFMul(x, x), {-0.023774708F, 0.11223736F, -0.37608847F, 1.1283787F});
    Value *near = b.CreateFMul(x, slope);
    Value *tail = exp2(polynomial(magnitude(x), {-0.0023673777F, 0.026396774F, -0.14203903F,
                                                 -0.9249572F, -1.6249347F, -0.000514301F}));
    Value *far = b.CreateCopySign(b.CreateFSub(b.f32(1), tail), x);
    return b.CreateSelect(isSmaller(x, 0.5625F), near, far);
  }

  /// Near zero, where the difference would cancel, a fit of expm1(x) / x. Beyond, exp(x) is
  /// 2^power (1 + rest), where `rest` is what rounding the power lost.
  Value *expm1(Value *x) {
    Value *slope =
        polynomial(x, {0.0013826136F, 0.008402673F, 0.04167065F, 0.16666129F, 0.4999997F, 1});
    Value *power = times(x, log2e_v<float>);
    Value *rest = b.CreateFMA(power, b.f32(-ln2_v<float>), x);
    rest = b.CreateFMA(power, b.f32(static_cast<float>(ln2_v<float> - ln2_v<double>)), rest);
    // Where 2^power is 0 or infinite, the rest may be NaN or negative.
    Value *far = b.CreateFMA(exp2(power), b.CreateMaxNum(plus(rest, 1), b.f32(0.5F)), b.f32(-1));
    return b.CreateSelect(isSmaller(x, 0.5F), b.CreateFMul(x, slope), far);
  }

  /// The highest power's coefficient comes first.
  Value *polynomial(Value *x, llvm::ArrayRef<float> coefficients) {
    Value *sum = b.f32(coefficients.front());
    for (float coefficient : coefficients.drop_front())
      sum = b.CreateFMA(sum, x, b.f32(coefficient));
    return sum;
  }

  Value *magnitude(Value *x) { return b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x); }
  Value *isSmaller(Value *x, float limit) { return b.CreateFCmpOLT(magnitude(x), b.f32(limit)); }
  Value *ptx(std::string_view opcode, ValueList operands) {
    return purePtx(b, opcode, b.getFloatTy(), operands);
  }
  Value *exp2(Value *x) { return ptx("ex2.approx.ftz.f32", x); }
  Value *log2(Value *x) { return ptx("lg2.approx.ftz.f32", x); }
  Value *reciprocal(Value *x) { return ptx("rcp.approx.ftz.f32", x); }
  Value *plus(Value *x, float term) { return b.CreateFAdd(x, b.f32(term)); }
  Value *times(Value *x, float factor) { return b.CreateFMul(x, b.f32(factor)); }
  Value *fma(Value *x, float factor, float term) {
    return b.CreateFMA(x, b.f32(factor), b.f32(term));
  }

  Builder &b;
};

} // namespace

Value *approximate(Builder &builder, ScalarOp op, Accuracy accuracy, ValueList operands) {
  Approximator approximator(builder);
  switch (accuracy) {
  case Accuracy::Relaxed: return approximator.relaxed(op, operands.front(), operands.back());
  case Accuracy::Fast: return approximator.fast(op, operands.front(), operands.back());
  default: return nullptr;
  }
}

} // namespace fusec::codegen
