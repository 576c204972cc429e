// Products of 8-bit integers and of scaled 8-bit floats.
#include "Checked.h"
#include "Formulas.h"

namespace fusec {
namespace {

TEST_CASE("Products of int8 sum in 32 bits") {
  checkRows({
      {{"i8[2, 2] -128 127 1 2"}, "_int_mm(a, a)", "i32[2, 2] 16511 -16002 -126 131"},
      {{"u8[1, 40] 255", "i8[40, 1] -128"}, "_int_mm(a, b)", "i32[1, 1] -1305600"},
      {{"bf16[1, 2] 1 2", "i8[2, 2] 3 -4 127 -128", "bf16[2] 2 0.5"},
       "_weight_int8pack_mm(a, b, c)",
       "bf16[1, 2] -10 -64.5"},
      // The sum is beyond f16 until it is scaled.
      {{"f16[1, 16] 64", "i8[1, 16] 127", "f16[1] 0.125"},
       "_weight_int8pack_mm(a, b, c)",
       "f16[1, 1] 16256"},
  });
  checkRefusal({"i8[2, 2] 1", "i32[2, 2] 1"}, "_int_mm(a, b)", "the dtype i8");
  checkRefusal({"i8[2, 3] 1"}, "_int_mm(a, a)", "a size of 3 along axis 0");
  checkRefusal({"f64[2, 2] 1", "i8[2, 2] 1"}, "_weight_int8pack_mm(a, b, a[0])",
               "f32, f16 or bf16");
  checkRefusal({"f32[2, 2] 1", "i8[3, 2] 1"}, "_weight_int8pack_mm(a, b, a[0])", "[3]");
}

std::string scaledV2(int first, int second) {
  return fmt::format("_scaled_mm_v2(a, b, [c], [{}], [], [d], [{}], [0], none, f32)", first,
                     second);
}

TEST_CASE("Scales apply to a tensor or to its rows") {
  const std::string a = "f8e4m3[2, 2] 1 2 3 4", b = "f8e5m2[2, 2] 1 2 3 4";
  const Texts tensors{a, b, "f32[] 2", "f32[1] 0.5"};
  const Texts rows{a, b, "f32[2, 1] 1 2", "f32[1, 2] 1 10", "bf16[2] 1 2"};
  checkRows({
      {tensors, scaledV2(0, 0), "f32[2, 2] 7 10 15 22"},
      {tensors, "_scaled_mm(a, b, c, d, scale_result=d)", "f8e4m3[2, 2] 3.5 5 7.5 11"},
      {rows, scaledV2(1, 1), "f32[2, 2] 7 100 30 440"},
      {rows, "_scaled_mm(a, b, c, d, e, out_dtype=bf16)", "bf16[2, 2] 8 102 31 442"},
      {rows, "_scaled_mm(a, b, c[1], d, out_dtype=f32)", "f32[2, 2] 14 200 30 440"},
  });
}

TEST_CASE("Scales apply to blocks, of which the last may be ragged") {
  // Each sum has a block of 128 ones and a block of 2.
  const std::string narrowA = "f8e4m3[2, 130] 1", narrowB = "f8e4m3[130, 2] 1";
  const std::string wideA = "f8e4m3[129, 130] 1", wideB = "f8e4m3[130, 129] 1";
  const std::string scales = "f32[2, 2] 1 2 3 4", padded = "f32[4, 2] 1 2 3 4 nan nan nan nan";
  const std::string v1 = "_scaled_mm(a, b, c, d, out_dtype=f32)";
  checkRows({
      {{narrowA, narrowB, scales, scales}, v1, "f32[2, 2] 140 272 408 800"},
      {{narrowA, wideB, scales, scales}, v1 + "[:, 126:]", "f32[2, 3] 140 140 272 408 408 800"},
      {{wideA, narrowB, scales, scales}, v1 + "[126:]", "f32[3, 2] 140 272 140 272 408 800"},
      {{narrowA, narrowB, scales, scales}, scaledV2(4, 4), "f32[2, 2] 136 400 400 1184"},
      {{narrowA, wideB, scales, padded},
       scaledV2(4, 5) + "[:, 126:]",
       "f32[2, 3] 140 140 272 408 408 800"},
      {{wideA, narrowB, padded, scales},
       scaledV2(5, 4) + "[126:]",
       "f32[3, 2] 140 408 140 408 272 800"},
  });
}

TEST_CASE("Block scales take symbolic sizes") {
  const std::string graph = R"(
    input a: f8e4m3[M, K]
    input b: f8e4m3[130, K]
    input c: f32[M, (K + 127) // 128]
    input d: f32[2, (K + 127) // 128]
    y = _scaled_mm(a, t(b), c, t(d), out_dtype=bf16)
    output y)";
  for (auto [rows, depth] : {std::pair(0, 256), {1, 0}, {3, 144}})
    runChecked(graph, {{"M", rows}, {"K", depth}});
}

TEST_CASE("Scales that fit no recipe are refused") {
  const std::string a = "f8e4m3[2, 256] 1", b = "f8e4m3[256, 256] 1", scale = "f32[2, 2] 1";
  const std::string v1 = "_scaled_mm(a, b, c, d)";
  checkRefusal({a, b, "f32[2, 3] 1", scale}, v1, "[2, 1] for rows, [2, 2] for blocks of 1x128");
  checkRefusal({a, b, "f32[1, 2] 1", scale}, v1, "goes with that of 'scale_a'");
  checkRefusal({a, b, "f8e4m3[2, 2] 1", scale}, v1, "4-bit floats");
  checkRefusal({a, b, scale, scale}, scaledV2(4, 5), "[4, 2]");
  checkRefusal({a, b, scale, scale}, scaledV2(5, 5), "goes with 'recipe_a'");
  checkRefusal({a, b, scale, scale}, scaledV2(2, 2), "need 4-bit floats");
  checkRefusal({a, b, scale, scale}, scaledV2(3, 3), "need swizzled scales");
  checkRefusal({a, b, scale, scale}, scaledV2(6, 0), "from 0 to 5");
  checkRefusal({a, b, "f32[] 1"}, "_scaled_mm_v2(a, b, [c], [0], [1], [c], [0], [], none, f32)",
               "no swizzle");
  checkRefusal({a, b, "f32[] 1"},
               "_scaled_mm_v2(a, b, [c], [0], [], [c], [0], [], none, f32, [0, 1])", "[1, 0]");
}

} // namespace
} // namespace fusec
