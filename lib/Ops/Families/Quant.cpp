// Affine quantization, with the signatures and the arithmetic of `quantized_decomposed`.
#include "Families.h"
#include "fusec/Ops/Maths.h"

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
  if (byteSize(type) != 1 ? type != DType::I16 && type != DType::I32 : type == DType::Bool)
    trace.fail("dtype", fmt::format("expected u8, i8, i16, i32 or an f8, not {}", toString(type)));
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

} // namespace

void addQuantOps(OpTable &ops) {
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
