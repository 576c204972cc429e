// Histograms, by comparison and by atomics.
#include "Formulas.h"

namespace fusec {
namespace {

TEST_CASE("histc counts as PyTorch does on CUDA") {
  checkRows({
      {{"f32[7] -1 0 0.9 1 4 4.1 nan"}, "histc(a, 4, 0, 4)", "f32[4] 2 1 0 1"},
      {{"f64[2, 2] 1 2 1 5"}, "histc(a, 2)", "f64[2] 3 1"},
      {{"f32[3] 1 2 5"}, "histc(a, 2, 7, 7)", "f32[2] 2 1"},
      {{"f32[] 3"}, "histc(a, 3)", "f32[3] 0 1 0"},
      {{"f32[0] 0"}, "histc(a, 2)", "f32[2] 0"},
      {{"i32[6] 0 3 3 1 4 -1"}, "histc(a, 4, 0, 3)", "i32[4] 1 1 0 2"},
      {{"i8[3] -128 0 127"}, "histc(a, 2)", "i8[2] 1 2"},
      {{"i64[3] 0 1 2"}, "histc(a, 2, 0.9, 2.9)", "i64[2] 1 2"},
      {{"i32[5000] 0 999 999 1000 -1"}, "histc(a, 1000, 0, 999)[::333]", "i32[4] 1000 0 0 2000"},
  });
}

TEST_CASE("histc refuses bad bins and ranges") {
  checkRefusal({"f32[2] 1"}, "histc(a, 0)", "expected at least 1");
  checkRefusal({"f32[2] 1"}, "histc(a, 2, 3, 1)", "expected at least 'min'");
  checkRefusal({"f32[2] 1"}, "histc(a, 2, 0, inf)", "expected a finite number");
  checkRefusal({"f32[2] 1 nan"}, "histc(a, 2)", "the range is empty or not finite");
  checkRefusal({"f16[2] 1"}, "histc(a)", "f32, f64 or an integer dtype");
}

} // namespace
} // namespace fusec
