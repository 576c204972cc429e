// Conversions of narrow floats for machines that lack instructions for them.
#include "NarrowFloats.h"

#include <cmath>

namespace fusec::codegen {
namespace {

constexpr int f32MantissaBits = 23;
constexpr int f32Bias = 127;

struct Float8 {
  int mantissaBits;
  int bias;
  uint32_t overflow; ///< What magnitudes past the largest become.
};
constexpr Float8 e4m3{3, 7, 0x7e};
constexpr Float8 e5m2{2, 15, 0x7c};
constexpr uint32_t float8Nan = 0x7f;

Value *shiftRightToNearestEven(Builder &b, Value *bits, int count) {
  Value *odd = b.CreateAnd(b.CreateLShr(bits, count), 1);
  Value *almostHalfUp = b.CreateAdd(bits, b.getInt32((1U << (count - 1)) - 1));
  return b.CreateLShr(b.CreateAdd(almostHalfUp, odd), count);
}

Value *roundToFloat8(Builder &b, const Float8 &format, Value *value) {
  Value *bits = b.toBits(value);
  Value *magnitude = b.CreateAnd(bits, 0x7fffffff);
  const uint32_t rebias = (f32Bias - format.bias) << f32MantissaBits;
  Value *normal = shiftRightToNearestEven(b, b.CreateSub(magnitude, b.getInt32(rebias)),
                                          f32MantissaBits - format.mantissaBits);
  Value *fits = b.CreateICmpULT(normal, b.getInt32(format.overflow));
  normal = b.CreateSelect(fits, normal, b.getInt32(format.overflow));

  // Adding a number whose last place is the least denormal makes the adder do the rounding.
  Value *anchor = b.f32(std::ldexp(1.0F, f32MantissaBits + 1 - format.bias - format.mantissaBits));
  Value *sum = b.CreateFAdd(b.fromBits(magnitude, DType::F32), anchor);
  Value *denormal = b.CreateSub(b.toBits(sum), b.toBits(anchor));

  Value *isDenormal = b.CreateICmpULT(magnitude, b.getInt32(rebias + (1U << f32MantissaBits)));
  Value *code = b.CreateSelect(isDenormal, denormal, normal);
  code = b.CreateSelect(b.CreateFCmpUNO(value, value), b.getInt32(float8Nan), code);
  return b.CreateOr(code, b.CreateAnd(b.CreateLShr(bits, 24), 0x80));
}

/// The element's bits, as an i32.
Value *round(Builder &b, DType type, Value *value) {
  if (type == DType::F16)
    return b.CreateZExt(b.toBits(b.CreateFPTrunc(value, b.getHalfTy())), b.getInt32Ty());
  if (type != DType::BF16)
    return roundToFloat8(b, type == DType::F8E4M3 ? e4m3 : e5m2, value);
  Value *rounded = shiftRightToNearestEven(b, b.toBits(value), 16);
  return b.CreateSelect(b.CreateFCmpUNO(value, value), b.getInt32(0x7fff), rounded);
}

Value *widenLowHalf(Builder &b, Value *word) {
  Value *half = b.CreateBitCast(b.CreateTrunc(word, b.getInt16Ty()), b.getHalfTy());
  return b.CreateFPExt(half, b.getFloatTy());
}

Value *widenLowE4m3(Builder &b, Value *word) {
  // With its fields moved to an f16's places, only the exponent's bias is wrong.
  Value *magnitude = b.CreateAnd(word, 0x7f);
  Value *sign = b.CreateShl(b.CreateAnd(word, 0x80), 8);
  Value *half = widenLowHalf(b, b.CreateOr(sign, b.CreateShl(magnitude, 7)));
  Value *value = b.CreateFMul(half, b.f32(256));
  return b.CreateSelect(b.CreateICmpEQ(magnitude, b.getInt32(float8Nan)), b.f32(NAN), value);
}

} // namespace

Value *portableRoundPair(Builder &b, DType type, Value *low, Value *high) {
  Value *lowBits = round(b, type, low);
  return b.CreateOr(b.CreateShl(round(b, type, high), 8ULL * byteSize(type)), lowBits);
}

Value *portableWiden(Builder &b, DType type, Value *word, int lane) {
  if (type == DType::BF16)
    return b.fromBits(lane == 0 ? b.CreateShl(word, 16) : b.CreateAnd(word, 0xffff0000),
                      DType::F32);
  Value *low = lane == 0 ? word : b.CreateLShr(word, 8ULL * byteSize(type) * lane);
  if (type == DType::F8E4M3)
    return widenLowE4m3(b, low);
  return widenLowHalf(b, type == DType::F16 ? low : b.CreateShl(low, 8));
}

Value *portableFmaPairs(Builder &builder, DType type, Value *a, Value *b, Value *c) {
  auto half = [&](int lane) {
    auto wide = [&](Value *word) { return portableWiden(builder, type, word, lane); };
    Value *first = wide(a), *second = wide(b);
    return builder.CreateFMA(first, second, wide(c));
  };
  Value *low = half(0);
  return portableRoundPair(builder, type, low, half(1));
}

} // namespace fusec::codegen
