// Matrix products with 8-bit integer operands.
#include "Families.h"
#include "Product.h"

namespace fusec {
namespace {

const Val &expectInt8Matrix(const Val &x) {
  expectRank(x, 2, 2);
  expect(x, x.type() == DType::I8, "the dtype i8");
  return x;
}

Val integerProduct(Val a, Val b) {
  expectRank(a, 2, 2);
  expect(a, a.type() == DType::I8 || a.type() == DType::U8, "the dtype i8 or u8");
  expectAxis(expectInt8Matrix(b), 0, a.size(1));
  Val wideA = cast(a, DType::I32);
  return matmul(wideA, cast(b, DType::I32));
}

Val productWithInt8Weights(Val x, Val weight, Val scales) {
  expectRank(x, 2, 2);
  DType type = x.type();
  expect(x, type == DType::F32 || type == DType::F16 || type == DType::BF16, "f32, f16 or bf16");
  expectAxis(expectInt8Matrix(weight), 1, x.size(1));
  scales = withShape(expectFloat(scales), {weight.size(0)});
  // Every i8 is exact in f16 and in bf16.
  Val total = linear(x, cast(weight, type), {});
  return narrowTo(total * cast(scales, DType::F32), type);
}

} // namespace

void addIntegerProductOps(OpTable &ops) {
  ops.add("_int_mm(Tensor self, Tensor mat2)", integerProduct);
  ops.add("_weight_int8pack_mm(Tensor self, Tensor mat2, Tensor scales)", productWithInt8Weights);
}

} // namespace fusec
