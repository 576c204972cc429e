// Scalar operations other than casts. None of them traps or gives poison, whatever its operands.
// Each call that emits code has a statement to itself, since C++ leaves the order of operands open.
#include "Arithmetic.h"

#include "fusec/Support/Error.h"

namespace fusec::codegen {
namespace {

namespace Intrinsic = llvm::Intrinsic;

Value *constantLike(Value *value, int64_t constant) {
  return llvm::ConstantInt::getSigned(value->getType(), constant);
}

/// The polynomial after those of degrees `k - 1` and `k`.
Value *nextPolynomial(Builder &b, ScalarOp op, ValueList operands, Value *k, Value *older,
                      Value *newer) {
  Value *x = operands.front();
  if (op == ScalarOp::Chebyshev)
    return b.CreateFSub(b.CreateFMul(b.CreateFAdd(x, x), newer), older);
  Value *trailing = b.CreateFMul(k, older);
  if (op == ScalarOp::Hermite)
    return b.CreateFMul(operands.back(), b.CreateFSub(b.CreateFMul(x, newer), trailing));
  Value *next = b.CreateFAdd(k, llvm::ConstantFP::get(k->getType(), 1));
  Value *odd = b.CreateFAdd(k, next);
  Value *factor = op == ScalarOp::Laguerre ? b.CreateFSub(odd, x) : b.CreateFMul(odd, x);
  return b.CreateFDiv(b.CreateFSub(b.CreateFMul(factor, newer), trailing), next);
}

Value *polynomial(Builder &b, ScalarOp op, ValueList operands) {
  llvm::Type *real = operands.front()->getType();
  Value *zero = llvm::ConstantFP::get(real, 0);
  Value *one = llvm::ConstantFP::get(real, 1);
  Value *first = op == ScalarOp::Chebyshev ? operands.back()
                                           : nextPolynomial(b, op, operands, zero, zero, one);
  const auto goesOn = [&](ValueList state) {
    Value *isBelow = b.CreateFCmpOLT(b.CreateSIToFP(state[0], real), operands[1]);
    return b.CreateAnd(isBelow, b.CreateFCmpORD(state[2], state[2]));
  };
  const auto step = [&](ValueList state) {
    Value *k = b.CreateSIToFP(state[0], real);
    return Values{b.CreateAdd(state[0], b.getInt64(1)), state[2],
                  nextPolynomial(b, op, operands, k, state[1], state[2])};
  };
  return b.createWhile({b.getInt64(1), one, first}, goesOn, step)[2];
}

Value *computeFloat(Machine &machine, ScalarOp op, DType type, ValueList operands) {
  Builder &b = machine.builder;
  Value *x = operands.front();
  Value *y = operands.back();
  const auto call = [&](Intrinsic::ID id) { return b.CreateIntrinsic(id, x->getType(), operands); };
  switch (op) {
  case ScalarOp::Neg: return b.CreateFNeg(x);
  case ScalarOp::Abs: return call(Intrinsic::fabs);
  case ScalarOp::Add: return b.CreateFAdd(x, y);
  case ScalarOp::Sub: return b.CreateFSub(x, y);
  case ScalarOp::Mul: return b.CreateFMul(x, y);
  case ScalarOp::Div: return b.CreateFDiv(x, y);
  case ScalarOp::Min: return call(Intrinsic::minimum);
  case ScalarOp::Max: return call(Intrinsic::maximum);
  case ScalarOp::Fma: return call(Intrinsic::fma);
  case ScalarOp::Eq: return b.CreateFCmpOEQ(x, y);
  case ScalarOp::Ne: return b.CreateFCmpUNE(x, y);
  case ScalarOp::Lt: return b.CreateFCmpOLT(x, y);
  case ScalarOp::Le: return b.CreateFCmpOLE(x, y);
  case ScalarOp::Floor: return call(Intrinsic::floor);
  case ScalarOp::Ceil: return call(Intrinsic::ceil);
  case ScalarOp::Trunc: return call(Intrinsic::trunc);
  case ScalarOp::RoundEven: return call(Intrinsic::rint);
  case ScalarOp::CopySign: return call(Intrinsic::copysign);
  case ScalarOp::Reciprocal: return b.CreateFDiv(llvm::ConstantFP::get(x->getType(), 1), x);
  case ScalarOp::Sqrt: return call(Intrinsic::sqrt);
  default:
    return isPolynomial(op) ? polynomial(b, op, operands) : machine.callMaths(op, type, operands);
  }
}

/// Dividing by 0, or the least integer by -1, is undefined in LLVM. So the divisors 0 and -1 are
/// replaced by 1, and their quotient is `x * y`.
Value *divide(Builder &b, Value *x, Value *y, bool isSigned, bool wantRemainder) {
  Value *one = constantLike(y, 1);
  Value *isSpecial = isSigned ? b.CreateICmpULE(b.CreateAdd(y, one), one) : b.CreateIsNull(y);
  Value *divisor = b.CreateSelect(isSpecial, one, y);
  if (wantRemainder)
    return isSigned ? b.CreateSRem(x, divisor) : b.CreateURem(x, divisor);
  Value *quotient = isSigned ? b.CreateSDiv(x, divisor) : b.CreateUDiv(x, divisor);
  return b.CreateSelect(isSpecial, isSigned ? b.CreateMul(x, y) : y, quotient);
}

Value *shift(Builder &b, llvm::Instruction::BinaryOps kind, Value *x, Value *count) {
  Value *most = constantLike(x, x->getType()->getIntegerBitWidth() - 1);
  Value *fits = b.CreateICmpULE(count, most);
  Value *shifted = b.CreateBinOp(kind, x, b.CreateSelect(fits, count, most));
  if (kind == llvm::Instruction::AShr || fits == b.getTrue())
    return shifted;
  // A count that does not fit shifts once more. With a select of 0 in its place, LLVM would emit
  // one PTX shift, which sees only 32 bits of the count.
  return b.CreateBinOp(kind, shifted, b.CreateZExt(b.CreateNot(fits), x->getType()));
}

Value *multiplyHigh(Builder &b, Value *x, Value *y) {
  const unsigned width = x->getType()->getIntegerBitWidth();
  Value *wideX = b.CreateZExt(x, b.getIntNTy(2 * width));
  Value *product = b.CreateMul(wideX, b.CreateZExt(y, wideX->getType()));
  return b.CreateTrunc(b.CreateLShr(product, width), x->getType());
}

Value *absolute(Builder &b, Value *x, bool isSigned) {
  return isSigned ? b.CreateBinaryIntrinsic(Intrinsic::abs, x, b.getFalse()) : x;
}

Value *gcd(Builder &b, Value *x, Value *y, bool isSigned) {
  return b.createWhile(
      {absolute(b, x, isSigned), absolute(b, y, isSigned)},
      [&](ValueList pair) { return b.CreateIsNotNull(pair[1]); },
      [&](ValueList pair) { return Values{pair[1], b.CreateURem(pair[0], pair[1])}; })[0];
}

Value *power(Builder &b, Value *base, Value *exponent, bool isSigned) {
  Value *one = constantLike(base, 1);
  const auto square = [&](ValueList state) {
    Value *factor = b.CreateSelect(b.CreateTrunc(state[2], b.getInt1Ty()), state[1], one);
    return Values{b.CreateMul(state[0], factor), b.CreateMul(state[1], state[1]),
                  b.CreateLShr(state[2], 1)};
  };
  Value *result = b.createWhile(
      {one, base, exponent}, [&](ValueList state) { return b.CreateIsNotNull(state[2]); },
      square)[0];
  if (!isSigned)
    return result;
  // A negative power truncates to 0, but for the bases 1 and -1, where only its parity counts.
  Value *isUnit = b.CreateICmpEQ(absolute(b, base, true), one);
  return b.CreateSelect(b.CreateOr(isUnit, b.CreateIsNotNeg(exponent)), result,
                        constantLike(base, 0));
}

Value *computeInteger(Builder &b, ScalarOp op, DType type, Value *x, Value *y) {
  using llvm::Instruction;
  const bool isSigned = !isUnsigned(type);
  switch (op) {
  case ScalarOp::Neg: return b.CreateNeg(x);
  case ScalarOp::Abs: return absolute(b, x, isSigned);
  case ScalarOp::Add: return b.CreateAdd(x, y);
  case ScalarOp::Sub: return b.CreateSub(x, y);
  case ScalarOp::Mul: return b.CreateMul(x, y);
  case ScalarOp::Div: return divide(b, x, y, isSigned, false);
  case ScalarOp::Rem: return divide(b, x, y, isSigned, true);
  case ScalarOp::Min:
    if (type == DType::Bool)
      return b.CreateAnd(x, y);
    return b.CreateBinaryIntrinsic(isSigned ? Intrinsic::smin : Intrinsic::umin, x, y);
  case ScalarOp::Max:
    if (type == DType::Bool)
      return b.CreateOr(x, y);
    return b.CreateBinaryIntrinsic(isSigned ? Intrinsic::smax : Intrinsic::umax, x, y);
  case ScalarOp::Eq: return b.CreateICmpEQ(x, y);
  case ScalarOp::Ne: return b.CreateICmpNE(x, y);
  case ScalarOp::Lt: return isSigned ? b.CreateICmpSLT(x, y) : b.CreateICmpULT(x, y);
  case ScalarOp::Le: return isSigned ? b.CreateICmpSLE(x, y) : b.CreateICmpULE(x, y);
  case ScalarOp::Not: return b.CreateNot(x);
  case ScalarOp::And: return b.CreateAnd(x, y);
  case ScalarOp::Or: return b.CreateOr(x, y);
  case ScalarOp::Xor: return b.CreateXor(x, y);
  case ScalarOp::Shl: return shift(b, Instruction::Shl, x, y);
  case ScalarOp::Shr: return shift(b, isSigned ? Instruction::AShr : Instruction::LShr, x, y);
  case ScalarOp::ShrUnsigned: return shift(b, Instruction::LShr, x, y);
  case ScalarOp::DivUnsigned: return divide(b, x, y, false, false);
  case ScalarOp::MulHighUnsigned: return multiplyHigh(b, x, y);
  case ScalarOp::Gcd: return gcd(b, x, y, isSigned);
  case ScalarOp::IntPow: return power(b, x, y, isSigned);
  default: bug("{} takes no {}", info(op).name, toString(type));
  }
}

} // namespace

Value *compute(Machine &machine, ScalarOp op, Accuracy accuracy, DType type, ValueList operands) {
  if (op == ScalarOp::Select)
    return machine.builder.CreateSelect(operands[0], operands[1], operands[2]);
  if (Value *result = machine.tryCompute(op, accuracy, type, operands))
    return result;
  if (isFloat(type))
    return computeFloat(machine, op, type, operands);
  return computeInteger(machine.builder, op, type, operands.front(), operands.back());
}

} // namespace fusec::codegen
