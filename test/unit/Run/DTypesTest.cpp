// Literal results for the dtypes that few of PyTorch's own ops take: u16, u32 and f8e8m0.
#include "Formulas.h"

namespace fusec {
namespace {

TEST_CASE("u16 and u32 have no sign") {
  const std::string shorts = "u16[4] 65535 1 32768 7", words = "u32[4] 4294967295 1 2147483648 7";
  checkRows({
      {{shorts}, "to(a, f32)", "f32[4] 65535 1 32768 7"},
      {{words}, "to(a, i64)", "i64[4] 4294967295 1 2147483648 7"},
      {{"f64[3] 4294967295 3e9 2.5"}, "to(a, u32)", "u32[3] 4294967295 3000000000 2"},
      {{shorts}, "a + 2", "u16[4] 1 3 32770 9"},
      {{words}, "floor_divide(a, 2)", "u32[4] 2147483647 0 1073741824 3"},
      {{words}, "bitwise_right_shift(a, 31)", "u32[4] 1 0 1 0"},
      {{words}, "gt(a, 7)", "bool[4] 1 0 1 0"},
      {{words}, "amax(a)", "u32[] 4294967295"},
      {{words}, "sum(a)", "i64[] 6442450951"},
      {{shorts, "i16[4] -1"}, "a + b", "i32[4] 65534 0 32767 6"},
      {{words, "i8[4] -1"}, "a * b", "i64[4] -4294967295 -1 -2147483648 -7"},
      {{"u16[40, 40] 50"}, "a @ a", "u16[40, 40] 34464"},
      {{words}, "y, _ = sort(a)", "u32[4] 1 7 2147483648 4294967295"},
      {{shorts}, "y, _ = topk(a, 2)", "u16[2] 65535 32768"},
      {{words, "i64[4] 1 1 3 3"},
       "scatter_reduce(a, 0, b, a, \"amax\")",
       "u32[4] 4294967295 4294967295 2147483648 2147483648"},
  });
}

TEST_CASE("An f8e8m0 is a power of two") {
  const std::string codes = "u8[5] 0 1 127 254 255";
  checkRows({
      {{codes}, "to(view(a, f8e8m0), f32)", "f32[5] 0x1p-127 0x1p-126 1 0x1p127 nan"},
      {{"f32[9] 0 0x1p-127 0x1.1p-127 1.49 1.5 -3 0x1.8p127 inf nan"},
       "view(to(a, f8e8m0), u8)",
       "u8[9] 0 0 1 127 128 129 255 255 255"},
      {{"f8e8m0[2] 0.25 0x1p40", "f8e4m3[2] 3 -2"}, "a * b", "f32[2] 0.75 -0x1p41"},
      {{"f8e8m0[2] 0.25 0x1p40"}, "to(a, f16)", "f16[2] 0.25 inf"},
      {{"f8e8m0[4] 8 nan 0.5 2"}, "y, _ = topk(a, 3)", "f8e8m0[3] nan 8 2"},
      {{"f8e8m0[2] 8 0.5"}, "signbit(a)", "bool[2] 0 0"},
  });
}

} // namespace
} // namespace fusec
