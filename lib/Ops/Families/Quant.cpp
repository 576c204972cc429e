// Affine quantization, with the arithmetic of `quantized_decomposed` and of `fake_quantize`.
#include "Families.h"
#include "fusec/Ops/Maths.h"

#include <algorithm>
#include <array>

namespace fusec {
namespace {

/// A parameter of a whole tensor: a number, or a tensor with one element.
Val single(const Val &x) {
  expect(expectReal(x), eq(x.numel(), 1), "one element");
  return x.rank() ? reshape(withShape(x, Shape(x.rank(), 1)), {}) : x;
}

/// A vector of parameters, one for each index along an axis of `x`.
Val perChannel(const Val &parameters, const Val &x, int64_t dim) {
  int axis = axisOf(x, dim, "axis");
  return broadcastInDim(withShape(expectReal(parameters), {x.size(axis)}), x.shape(), {axis});
}

void expectQuantizedRange(Trace &trace, DType type, const Val &low, const Val &high) {
  using enum DType;
  constexpr std::array quantized{U8, U16, I8, I16, I32, F8E4M3, F8E5M2};
  if (std::ranges::count(quantized, type) == 0)
    trace.fail("dtype", fmt::format("expected u8, u16, i8, i16, i32, f8e4m3 or f8e5m2, not {}",
                                    toString(type)));
  constexpr double largestE5M2 = 57344;
  double least = type == DType::F8E5M2 ? -largestE5M2 : Literal::lowest(type).toFloat();
  double most = type == DType::F8E5M2 ? largestE5M2 : Literal::highest(type).toFloat();
  if (low.constant().value_or(least) < least)
    trace.fail("quant_min", fmt::format("expected at least {} for {}", least, toString(type)));
  if (high.constant().value_or(most) > most)
    trace.fail("quant_max", fmt::format("expected at most {} for {}", most, toString(type)));
}

Val asSingles(const Val &x) {
  DType type = x.type();
  expect(x, type == DType::F32 || type == DType::F16 || type == DType::BF16, "f32, f16 or bf16");
  return widen(x);
}

Val quantize(const Val &x, const Val &scale, const Val &zero, const Val &low, const Val &high,
             DType type) {
  expectQuantizedRange(x.trace(), type, low, high);
  Val steps = roundEven(asSingles(x) * (1.0 / scale)) + zero;
  return laidOutLike(cast(clamp(steps, single(low), single(high)), type), x);
}

void expectQuantized(const Val &x, const Val &low, const Val &high, DType type) {
  expect(x, x.type() == type, fmt::format("the dtype {}", toString(type)));
  expectQuantizedRange(x.trace(), type, low, high);
}

Signatures perTensor(const char *name, const char *tail) {
  auto signature = [&](const char *overload, const char *real, const char *whole,
                       const char *bound) {
    return fmt::format("quantized_decomposed.{0}{1}(Tensor input, {2} scale, {3} zero_point, "
                       "{4} quant_min, {4} quant_max, ScalarType dtype{5})",
                       name, overload, real, whole, bound, tail);
  };
  return {signature("", "float", "int", "int"), signature(".tensor", "Tensor", "Tensor", "int"),
          signature(".tensor2", "Tensor", "Tensor", "Tensor")};
}

/// The biased exponent of the least power of two that is no smaller than |x|, and at most 254.
Val exponentRoundedUp(Val x) {
  constexpr int fractionBits = 23;
  Val magnitude = minimum(bitcast(asSingles(x), DType::I32) & INT32_MAX, 254 << fractionBits);
  return laidOutLike(cast((magnitude + ((1 << fractionBits) - 1)) >> fractionBits, DType::U8), x);
}

/// `x` quantized and restored, and whether each element was in range.
Vals fakeQuantize(const Val &x, const Val &givenScale, const Val &zero, int64_t low, int64_t high,
                  bool roundsWithZero = false) {
  if (low > high)
    x.trace().fail("quant_min", "expected at most quant_max");
  Val wide = widen(expectFloat(x)), scale = cast(givenScale, DType::F32);
  Val exact = wide * (1 / scale), shift = cast(zero, wide.type());
  Val steps = roundsWithZero ? roundEven(exact + shift) : roundEven(exact) + shift;
  Val isHighEnough = ge(steps, low); // NaN is not.
  Val restored = (where(isHighEnough, minimum(steps, high), low) - shift) * scale;
  return {laidOutLike(narrowTo(restored, x.type()), x),
          laidOutLike(isHighEnough & le(steps, high), x)};
}

Vals fakeQuantizeTensor(Trace &trace, Val x, Val scale, Val zero, int64_t low, int64_t high) {
  if (std::optional<Expr> point = zero.asSize())
    trace.require(ge(*point, low) && le(*point, high), "zero_point",
                  "expected a value from quant_min to quant_max");
  scale = single(scale);
  return fakeQuantize(x, scale, single(zero), low, high);
}

Vals fakeQuantizeChannels(Val x, Val scales, Val zeros, int64_t axis, int64_t low, int64_t high) {
  scales = perChannel(expectFloat(scales), x, axis);
  return fakeQuantize(x, scales, perChannel(zeros, x, axis), low, high, isFloat(zeros.type()));
}

void addFakeQuantization(OpTable &ops) {
  auto signature = [](const char *name, const char *parameters, bool hasMask) {
    return fmt::format("{}(Tensor self, {}, int quant_min, int quant_max){}", name, parameters,
                       hasMask ? " -> (Tensor output, Tensor mask)" : "");
  };
  const char *numbers = "float scale, int zero_point", *tensors = "Tensor scale, Tensor zero_point";
  const char *channels = "Tensor scale, Tensor zero_point, int axis";
  ops.add({signature("fake_quantize_per_tensor_affine", numbers, false),
           signature("fake_quantize_per_tensor_affine.tensor_qparams", tensors, false)},
          [](Trace &trace, Val x, Val scale, Val zero, int64_t low, int64_t high) {
            return fakeQuantizeTensor(trace, x, scale, zero, low, high)[0];
          });
  ops.add(signature("fake_quantize_per_tensor_affine_cachemask", numbers, true),
          fakeQuantizeTensor);
  ops.add(signature("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
                    "Tensor scale, Tensor zero_point, Tensor fake_quant_enabled", true),
          [](Trace &trace, Val x, Val scale, Val zero, Val isEnabled, int64_t low, int64_t high) {
            Vals results = fakeQuantizeTensor(trace, x, scale, zero, low, high);
            Val isIdle = eq(single(isEnabled), 0);
            return Vals{laidOutLike(where(isIdle, x, results[0]), x),
                        laidOutLike(isIdle | results[1], x)};
          });
  ops.add(signature("fake_quantize_per_channel_affine", channels, false),
          [](Val x, Val scales, Val zeros, int64_t axis, int64_t low, int64_t high) {
            return fakeQuantizeChannels(x, scales, zeros, axis, low, high)[0];
          });
  ops.add(signature("fake_quantize_per_channel_affine_cachemask", channels, true),
          fakeQuantizeChannels);
}

} // namespace

void addQuantOps(OpTable &ops) {
  addFakeQuantization(ops);
  ops.add(perTensor("quantize_per_tensor", ""),
          [](Val x, Val scale, Val zero, Val low, Val high, DType type) {
            scale = single(scale);
            return quantize(x, scale, single(zero), low, high, type);
          });
  ops.add(perTensor("dequantize_per_tensor", ", *, ScalarType? out_dtype=None"),
          [](Val x, Val scale, Val zero, Val low, Val high, DType type, std::optional<DType> out) {
            expectQuantized(x, low, high, type);
            DType wide = promoteTypes(out.value_or(DType::F32), DType::F32);
            Val steps = cast(x, wide) - cast(single(zero), wide);
            Val result = steps * cast(single(scale), wide);
            return laidOutLike(narrowTo(result, out.value_or(DType::F32)), x);
          });

  ops.add("quantized_decomposed.quantize_per_channel(Tensor input, Tensor scales, "
          "Tensor zero_points, int axis, int quant_min, int quant_max, ScalarType dtype)",
          [](Val x, Val scales, Val zeros, int64_t axis, Val low, Val high, DType type) {
            scales = perChannel(scales, x, axis);
            return quantize(x, scales, perChannel(zeros, x, axis), low, high, type);
          });
  ops.add("quantized_decomposed.dequantize_per_channel(Tensor input, Tensor scales, "
          "Tensor? zero_points, int axis, int quant_min, int quant_max, ScalarType dtype, *, "
          "ScalarType? out_dtype=None)",
          [](Val x, Val scales, std::optional<Val> zeros, int64_t axis, Val low, Val high,
             DType type, std::optional<DType> out) {
            expectQuantized(x, low, high, type);
            Val steps = zeros ? x - perChannel(*zeros, x, axis) : x;
            Val result = steps * perChannel(scales, x, axis);
            return laidOutLike(narrowTo(result, out.value_or(DType::F32)), x);
          });

  ops.add({"cvt_e8m0_rceil(Tensor input)", "prims.inductor_cvt_e8m0_rceil(Tensor input)"},
          exponentRoundedUp);
}

} // namespace fusec
