// Literal results of the ops that move data: gathers, scatters, scans, sorts, windows and lists.
#include "Formulas.h"

namespace fusec {
namespace {

RunOptions with(IndexErrors indexErrors, bool deterministic = false) {
  RunOptions options;
  options.flags.options.indexErrors = indexErrors;
  options.flags.options.deterministic = deterministic;
  return options;
}

std::string errorOf(const RunOptions &options, const Row &row) {
  try {
    runFormula(options, row.inputs, row.formula);
  } catch (const Error &error) {
    return error.what();
  }
  return "no error";
}

/// Each row's `expected` is a part of its error.
void checkErrors(const std::vector<Row> &rows) {
  RunOptions options;
  for (const Row &row : rows)
    for (Device device : {Device::Reference, Device::Emulator}) {
      options.device = device;
      std::string error = errorOf(options, row);
      INFO(row.formula << " gives: " << error);
      CHECK(error.find(row.expected) != std::string::npos);
    }
}

const std::string matrix = "f32[2, 3] 0 1 2 3 4 5";

TEST_CASE("Gathers pick what PyTorch picks") {
  const std::string cube = "i32[2, 2, 2] 0 1 2 3 4 5 6 7";
  checkRows({
      {{matrix, "i64[2, 2] 2 0 1 1"}, "gather(a, 1, b)", "f32[2, 2] 2 0 4 4"},
      {{matrix, "i32[1, 2] 1 0"}, "gather(a, 0, b)", "f32[1, 2] 3 1"},
      {{"f32[] 7", "i64[3] 0"}, "gather(a, 0, b)", "f32[3] 7"},
      {{matrix, "i64[2] 2 2"}, "index_select(a, -1, b)", "f32[2, 2] 2 2 5 5"},
      {{matrix, "i64[2, 1] 1 0"}, "embedding(a, b)", "f32[2, 1, 3] 3 4 5 0 1 2"},
      {{matrix, "i64[2] -1 -3"}, "index(a, [None, b])", "f32[2, 2] 2 0 5 3"},
      {{cube, "i64[3] 0 1 1"}, "index(a, [None, b, b])", "i32[2, 3] 0 3 3 4 7 7"},
      {{cube, "i64[3] 0 1 1"}, "index(a, [b, None, b])", "i32[3, 2] 0 2 5 7 5 7"},
      {{matrix, "i64[1, 1] -1"}, "take_along_dim(a, b, 1)", "f32[2, 1] 2 5"},
      {{"i64[2] 2 0"}, "one_hot(a, 3)", "i64[2, 3] 0 0 1 1 0 0"},
      {{"c64[2] 1 2 3 4", "i64[1] 1"}, "index_select(a, 0, b)", "c64[1] 3 4"},
      {{"f32[2] 1 2", "bool[3] 1 0 1", "i64[3] 1 99 -2"},
       "_unsafe_masked_index(a, b, [c], 9)",
       "f32[3] 2 9 1"},
  });
}

const std::vector<Row> scatters{
    {{"f32[4] 0", "i64[37] 2", "f32[37] 1"},
     "s = index_add(a, 0, b, c)\ny = gather(s, 0, b[:1])",
     "f32[1] 37"},
    {{"f32[3] 0", "i64[70001] 1 2", "f32[70001] 1"},
     "scatter_add(a, 0, b, c)",
     "f32[3] 0 35001 35000"},
    {{"bf16[2, 2] 1", "i64[3] 1 0 1", "bf16[3, 2] 1 2 3 4 5 6"},
     "y = index_add_(a, 0, b, c, alpha=2)",
     "bf16[2, 2] 7 9 13 17"},
    {{"u8[2] 250", "i64[3] 0 0 1", "u8[3] 4"}, "index_add(a, 0, b, c)", "u8[2] 2 254"},
    {{"bool[2] 0", "i64[2] 1", "bool[2] 1 0"}, "index_add(a, 0, b, c)", "bool[2] 0 1"},
    {{"c64[1] 1 1", "i64[2] 0", "c64[2] 1 2 3 4"}, "index_add(a, 0, b, c)", "c64[1] 5 7"},
    {{"c64[2] 0", "i64[300] 0", "c64[300] 1 -1 2 -2 3 -3"},
     "index_copy(a, 0, b, c)",
     "c64[2] 3 -3 0 0"},
    {{matrix, "i64[2, 1] 2 0"}, "scatter(a, 1, b, 9)", "f32[2, 3] 0 1 9 9 4 5"},
    {{matrix, "i64[1] -1"}, "index_fill(a, 1, b, 7)", "f32[2, 3] 0 1 7 3 4 7"},
    {{matrix, "i64[3] 1 -1 0", "i64[3] 2 2 0", "f32[3] 10 20 30"},
     "index_put(a, [b, c], d, True)",
     "f32[2, 3] 30 1 2 3 4 35"},
    {{"f32[2, 2, 2] 0", "i64[2] 1", "f32[2, 2] 1 2 3 4"},
     "index_put(a, [b, None, b], c, True)",
     "f32[2, 2, 2] 0 0 0 0 0 4 0 6"},
    {{matrix}, "index_put(a, [a > 3], full([], 9.0))", "f32[2, 3] 0 1 2 3 9 9"},
    {{matrix, "bool[3] 1 0 1", "f32[2] 7 8"},
     "index_put(a, [None, b], c)",
     "f32[2, 3] 7 1 8 7 4 8"},
    {{"f32[3] 2", "i64[3] 0 0 1", "f32[3] 3 4 5"},
     "scatter_reduce(a, 0, b, c, prod)",
     "f32[3] 24 10 2"},
    {{"f32[3] 9", "i64[3] 0 0 1", "f32[3] 3 4 nan"},
     "scatter_reduce(a, 0, b, c, amax, include_self=False)",
     "f32[3] 4 nan 9"},
    {{"i32[3] 1", "i64[3] 0 0 1", "i32[3] -3 -5 4"},
     "scatter_reduce(a, 0, b, c, mean)",
     "i32[3] -3 2 1"},
    {{"bf16[1000, 1] 1", "i64[1000] 0 1"},
     "embedding_dense_backward(a, b, 3, 1, False)",
     "bf16[3, 1] 500 0 0"},
    {{"f32[3, 1] 2 4 8", "i64[3] 1 1 0"},
     "embedding_dense_backward(a, b, 2, -1, True)",
     "f32[2, 1] 8 3"},
    {{"f32[3, 2] 0", "i64[3] 1 -1 0", "f32[3, 2] 1 2 3 4 5 6"},
     "y = masked_index_put_(a, b >= 0, [b], c)",
     "f32[3, 2] 5 6 1 2 0 0"},
    {{"f32[2, 2] 0", "i64[2] 99 1", "bool[2, 2] 0 0 0 1"},
     "masked_index_put(a, c, [b], full([], 7.0))",
     "f32[2, 2] 0 0 0 7"},
    {{"f32[2, 2, 2] 0", "i64[1] 2", "f32[1, 2] 7 8"},
     "index_copy_(view(a, [4, 2]), 0, b, c)\ny = a + 0",
     "f32[2, 2, 2] 0 0 0 0 7 8 0 0"},
    {{matrix, "i64[2] 1", "f32[2] 10"},
     "index_add_(a[1, 1:], 0, b, c)\ny = a + 0",
     "f32[2, 3] 0 1 2 3 4 25"},
    {{"f32[4] 1 2 3 4", "i64[4] 1 2 3 0"}, "y = index_copy_(a, 0, b, a)", "f32[4] 4 1 2 3"},
    {{matrix, "f32[2, 2] 9"}, "slice_scatter(a, b, 1, 0, None, 2)", "f32[2, 3] 9 1 9 9 4 9"},
    {{matrix, "i32[2] 8 9"}, "select_scatter(a, b, 1, -1)", "f32[2, 3] 0 1 8 3 4 9"},
    {{matrix, "f32[2] 8 9"}, "diagonal_scatter(a, b, 1)", "f32[2, 3] 0 8 2 3 4 9"},
    {{matrix, "f32[2] 8 9"}, "as_strided_scatter(a[1], b, [2], [2])", "f32[3] 8 4 9"},
};

TEST_CASE("Scatters count every update once") { checkRows(scatters); }

TEST_CASE("Deterministic scatters give the same results, and let the last write win") {
  RunOptions options = with(IndexErrors::Trap, true);
  checkRows(scatters, options);
  checkRows(
      {{{"i32[3] -1", "i64[5000] 0 1"},
        "scatter(a, 0, b, arange(5000, dtype=i32))",
        "i32[3] 4998 4999 -1"},
       {{"f32[2, 2] 0", "i64[2, 3] 0 0 1 1 1 1", matrix},
        "scatter(a, 1, b, c)",
        "f32[2, 2] 1 2 0 5"},
       // Atomics would round each sum to bf16, and stop at 256.
       {{"bf16[1] 0", "i64[1024] 0", "bf16[1024] 1"}, "index_add(a, 0, b, c)", "bf16[1] 1024"}},
      options);
}

TEST_CASE("An index out of range traps, sets the status or goes untested") {
  const std::string vector = "f32[3] 1 2 3", updates = "f32[2] 7 8";
  const std::vector<Row> rows{
      {{vector, "i64[2] 3 1"}, "gather(a, 0, b)", "f32[2] 0 2"},
      {{vector, "i64[2] -1 1"}, "index_select(a, 0, b)", "f32[2] 0 2"},
      {{vector, "i64[2] 4294967297 1"}, "index_select(a, 0, b)", "f32[2] 0 2"},
      {{vector, "i64[2] -4 -3"}, "index(a, [b])", "f32[2] 0 1"},
      {{matrix, "i32[2] 1 2"}, "embedding(a, b)", "f32[2, 3] 3 4 5 0 0 0"},
      {{"i64[1] 2"}, "one_hot(a, 2)", "i64[1, 2] 0"},
      {{matrix, "i64[2] 3 1"}, "nll_loss(a, b, None, 2)", "f32[] -4"},
      {{vector, "i64[2] 3 1", updates}, "index_copy(a, 0, b, c)", "f32[3] 1 8 3"},
      {{vector, "i64[2] -1 1", updates}, "scatter_add(a, 0, b, c)", "f32[3] 1 10 3"},
      {{vector, "i64[2] 0 -4", updates}, "index_put(a, [b], c)", "f32[3] 7 2 3"},
  };
  for (const Row &row : rows) {
    INFO(row.formula);
    checkErrors({{row.inputs, row.formula,
                  row.formula.substr(0, row.formula.find('(')) + ": an index is out of range"}});
    for (bool deterministic : {false, true})
      checkRows({row}, with(IndexErrors::Flag, deterministic));
    CHECK(runFormula(with(IndexErrors::Flag), row.inputs, row.formula).statusSet);
    // The emulator would report a stray access.
    CHECK(errorOf(with(IndexErrors::Ignore), row) == "no error");
  }
  CHECK(!runFormula(with(IndexErrors::Flag), {vector, "i64[1] 2"}, "gather(a, 0, b)").statusSet);
}

TEST_CASE("Scans run along any axis") {
  checkRows({
      {{matrix}, "cumsum(a, 0)", "f32[2, 3] 0 1 2 3 5 7"},
      {{"bool[70001] 1"}, "cumsum(a, 0)[-2:]", "i64[2] 70000 70001"},
      {{"bf16[1024] 1"}, "cumsum(a, 0)[-1]", "bf16[] 1024"},
      {{"i8[3] 100"}, "cumsum(a, 0, dtype=i8)", "i8[3] 100 -56 44"},
      {{"c64[3] 0 1"}, "cumprod(a, 0)[1:] + 0", "c64[2] -1 0 0 -1"},
      {{"f32[5] 1 3 3 nan 9"}, "y, _ = cummax(a, 0)", "f32[5] 1 3 3 nan nan"},
      {{"f32[5] 1 3 3 nan 9"}, "_, y = cummax(a, 0)", "i64[5] 0 1 2 3 3"},
      {{"i32[3] 2 2 5"}, "_, y = cummin(a, 0)", "i64[3] 0 1 1"},
      {{"f32[4] -inf -inf 1000 inf"}, "logcumsumexp(a, 0)", "f32[4] -inf -inf 1000 inf"},
  });
}

TEST_CASE("Sorts put NaN last, tie the zeros, and keep the order of ties") {
  for (std::string type : {"f16", "bf16", "f32", "f64"}) {
    Texts x{type + "[7] 0 -nan -0 -inf 2 0 -3"};
    checkRows({
        {x, "y, _ = sort(a)", type + "[7] -inf -3 0 -0 0 2 nan"},
        {x, "argsort(a, 0, True)", "i64[7] 1 4 0 2 5 6 3"},
        {x, "y, _ = topk(a, 6)", type + "[6] nan 2 0 -0 0 -3"},
        {x, "_, y = topk(a, 5)", "i64[5] 1 4 0 2 5"},
        {x, "y, _ = topk(a, 7, 0, False)", type + "[7] -inf -3 0 -0 0 2 nan"},
        {x, "_, y = median(a, 0)", "i64[] 1"},
    });
  }
  checkRows({
      {{"i32[3] -2147483648 2147483647"},
       "y, _ = topk(a, 3)",
       "i32[3] 2147483647 -2147483648 -2147483648"},
      {{"u8[4] 255 0 128 255"}, "y, _ = topk(a, 3)", "u8[3] 255 255 128"},
      {{"i16[32768] -32768"}, "_, y = topk(a, 2)", "i64[2] 0 1"},
      {{"bf16[40000] 1"}, "_, y = topk(a + (arange(40000) > 39997), 3)", "i64[3] 39998 39999 0"},
      {{"f32[100] 1 2"}, "_, i = topk(a, 40)\ny = i[-2:]", "i64[2] 77 79"},
      {{matrix}, "_, y = topk(a, 1, 0)", "i64[1, 3] 1"},
      {{matrix}, "y, _ = topk(a, 0)", "f32[2, 0]"},
      {{"i64[70001] 2 1 0"}, "argsort(a)[-2:]", "i64[2] 69996 69999"},
      {{"i32[4] 4 1 3 2"}, "median(a)", "i32[] 2"},
      {{"f32[0]"}, "median(a)", "f32[] nan"},
      {{"i32[4] 4 1 3 2"}, "_, y = kthvalue(a, 3)", "i64[] 2"},
  });
}

TEST_CASE("Searches find either end of a run") {
  Texts x{"f32[4] 1 3 3 5", "f32[5] 0 3 5 9 nan"};
  checkRows({
      {x, "searchsorted(a, b)", "i64[5] 0 1 3 4 4"},
      {x, "bucketize(b, a, right=True, out_int32=True)", "i32[5] 0 3 4 4 4"},
      {{"i32[3] 5 1 3", "i64[3] 1 2 0"}, "searchsorted(a, 3.5, sorter=b)", "i64[] 2"},
      {{"f32[0]", "f32[2] 1"}, "searchsorted(a, b)", "i64[2] 0"},
  });
}

TEST_CASE("Pooling leaves its padding out") {
  Texts x{"f32[1, 3, 3] -1 -2 -3 -4 -5 -6 -7 -8 -9"};
  checkRows({
      {x, "max_pool2d(a, 2, 2, 1)", "f32[1, 2, 2] -1 -2 -4 -5"},
      {x, "max_pool2d(a, 2, 2, ceil_mode=True)", "f32[1, 2, 2] -1 -3 -7 -9"},
      {{"f32[1, 2, 2] -inf"}, "_, y = max_pool2d_with_indices(a, 2, 2, 1)", "i64[1, 2, 2] 0 1 2 3"},
      {{"f32[1, 2, 2] nan 9 nan 1"}, "_, y = max_pool2d_with_indices(a, 2)", "i64[1, 1, 1] 2"},
      {x, "avg_pool2d(a, 2, 2, 1)", "f32[1, 2, 2] -0.25 -1.25 -2.75 -7"},
      {x, "avg_pool2d(a, 2, 2, 1, False, False)", "f32[1, 2, 2] -1 -2.5 -5.5 -7"},
      {x, "adaptive_avg_pool2d(a, 2)", "f32[1, 2, 2] -3 -4 -6 -7"},
      {{"f32[1, 1, 2] 2 4", "f32[1, 1, 3] 0"},
       "avg_pool2d_backward(a, b, [1, 2], 1, 0, False, True, None)",
       "f32[1, 1, 3] 1 3 2"},
      {{"f32[1, 1, 2] 2 4", "f32[1, 1, 3] 0"},
       "_adaptive_avg_pool2d_backward(a, b)",
       "f32[1, 1, 3] 1 3 2"},
      {{"f32[1, 1, 2] 2 4", "f32[1, 1, 3] 0", "i64[1, 1, 2] 1"},
       "max_pool2d_with_indices_backward(a, b, [1, 2], 1, 0, 1, False, c)",
       "f32[1, 1, 3] 0 6 0"},
  });
}

TEST_CASE("Resampling places its samples as PyTorch does") {
  Texts x{"f32[1, 1, 2] 0 4"};
  checkRows({
      {x, "upsample_linear1d(a, [4], False)", "f32[1, 1, 4] 0 1 3 4"},
      {x, "upsample_linear1d(a, [5], True)", "f32[1, 1, 5] 0 1 2 3 4"},
      {x, "upsample_nearest1d(a, None, [2.5])", "f32[1, 1, 5] 0 0 0 4 4"},
      {x, "_upsample_nearest_exact1d(a, [3])", "f32[1, 1, 3] 0 4 4"},
      // In f32, 41 times 1/41 is below 1.
      {x, "upsample_nearest1d(a, [82])[0, 0, 40:43]", "f32[3] 0 0 4"},
      {{"f32[1, 1, 1, 5] 1 2 4 8 16"},
       "upsample_nearest2d_backward(a, [1, 5], [1, 1, 1, 2])",
       "f32[1, 1, 1, 2] 7 24"},
      {{"f32[1, 1, 1, 2] 1 2"},
       "upsample_nearest2d_backward(a, [1, 2], [1, 1, 1, 2], 1.1, 1.1)",
       "f32[1, 1, 1, 2] 1 2"},
      {x, "upsample_linear1d(a, None, False, [1.25])", x[0]},
  });
}

TEST_CASE("Quantization rounds to even and saturates") {
  Texts x{"f32[5] 0.25 0.75 -0.75 100 -100"};
  Texts channels{"f32[2, 2] 1 -2 1 -2", "f32[2] 0.5 0.25", "i64[2] 0 10"};
  checkRows({
      {x, "quantize_per_tensor(a, 0.5, 1, -128, 127, i8)", "i8[5] 1 3 -1 127 -128"},
      {{x[0], "f32[1] 0.5", "i32[] 3"},
       "quantize_per_tensor(a, b, c, 0, 15, u8)",
       "u8[5] 3 5 1 15 0"},
      {{"u8[2] 0 255"}, "dequantize_per_tensor(a, 0.5, 128, 0, 255, u8)", "f32[2] -64 63.5"},
      {{"i8[1] 3"}, "dequantize_per_tensor(a, 2, 1, -8, 7, i8, out_dtype=bf16)", "bf16[1] 4"},
      {channels, "quantize_per_channel(a, b, c, 0, -128, 127, i8)", "i8[2, 2] 2 -4 14 2"},
      {channels, "quantize_per_channel(a, b, c, 1, 0, 255, u8)", "u8[2, 2] 2"},
      {{"i8[2, 2] 2 -4 14 2", channels[1], channels[2]},
       "dequantize_per_channel(a, b, c, 0, -128, 127, i8)",
       channels[0]},
      {{"f32[8] 0 1e-45 1 1.0000001 -0.75 3e38 inf nan"},
       "cvt_e8m0_rceil(a)",
       "u8[8] 0 1 127 128 127 254 254 254"},
  });
}

TEST_CASE("A foreach op is its plain op on each tensor") {
  Texts x{"f32[2] 1 4", "f32[3] 9 16 25", "f32[2] 2 3"};
  auto row = [&](const std::string &call, const char *expected) {
    return Row{x, "p, q = " + call + "\ny = cat([reshape(p, [-1]), reshape(q, [-1])])", expected};
  };
  checkRows({
      row("_foreach_sqrt([a, b])", "f32[5] 1 2 3 4 5"),
      row("_foreach_add([a, b], 1)", "f32[5] 2 5 10 17 26"),
      row("_foreach_sub([a, b], [c, b], alpha=2)", "f32[5] -3 -2 -9 -16 -25"),
      row("_foreach_mul([a, b], [2, -1])", "f32[5] 2 8 -9 -16 -25"),
      row("_foreach_div([a, b], c[0])", "f32[5] 0.5 2 4.5 8 12.5"),
      row("_foreach_maximum([a, b], [2, 20])", "f32[5] 2 4 20 20 25"),
      row("_foreach_addcdiv([a, b], [a, b], [a, b], c)", "f32[5] 3 6 12 19 28"),
      row("_foreach_lerp([a, c], [c, a], 0.5)", "f32[4] 1.5 3.5 1.5 3.5"),
      row("_foreach_pow(2, [a, c])", "f32[4] 2 16 4 8"),
      row("_foreach_norm([a, b], 1)", "f32[2] 5 50"),
      {x, "_foreach_copy_([a, c], [c, a])\ny = cat([a, c])", "f32[4] 2 3 1 4"},
      {x, "_foreach_addcmul_([a, c], [a, c], [a, c], 2)\ny = cat([a, c])", "f32[4] 3 36 10 21"},
  });
}

TEST_CASE("Losses leave out the ignored class") {
  Texts x{"f32[3, 2] -1 -2 -inf nan -5 -6", "i64[3] 1 -100 0", "f32[2] 3 1"};
  checkRows({
      {x, "nll_loss(a, b)", "f32[] 3.5"},
      {x, "nll_loss(a, b, c)", "f32[] 4.25"},
      {x, "nll_loss(a, b, c, 0)", "f32[3] 2 0 15"},
      {x, "nll_loss_backward(full([], 8.0), a, b, c, 1, -100, sum(c))", "f32[3, 2] 0 -2 0 0 -6 0"},
      {{"f32[1, 2] 0 1000", "i64[1] 0"},
       "cross_entropy_loss(a, b, None, 1, -100, 0.5)",
       "f32[] 750"},
  });
}

TEST_CASE("Bad operands and failed assertions name their op") {
  checkErrors({
      {{matrix, "f32[1, 1] 0"}, "gather(a, 0, b)", "gather: expected i32 or i64 indices"},
      {{matrix, "i64[3, 1] 0"}, "gather(a, 1, b)", "axis 0 to be no longer than that of self"},
      {{matrix}, "index(a, [a > 0])", "a boolean mask picks depends on data"},
      {{"f32[0]", "i64[1] 0"}, "index_select(a, 0, b)", "elements along the indexed axis"},
      {{matrix, "i64[1] 0", "f16[1, 3] 0"}, "index_add(a, 0, b, c)", "the dtype of f32[2, 3]"},
      {{matrix, "i64[1] 0", "f32[2, 3] 0"}, "index_copy(a, 0, b, c)", "expected the shape [1, 3]"},
      {{matrix, "f32[3] 0"}, "index_put(a, [a > 3], b)", "one element for each value"},
      {{"i64[1] 0"}, "one_hot(a)", "expected num_classes"},
      {{matrix}, "y, _ = topk(a, 4)", "topk: expected k from 0 to 3, not 4"},
      {{"c64[1] 0"}, "argsort(a)", "argsort: expected"},
      {{"f32[1, 2, 2] 0"}, "max_pool2d(a, 3)", "hold at least one window"},
      {{"f32[1, 4, 4] 0"}, "avg_pool2d(a, 2, 1, 2)", "at most half the kernel size"},
      {{matrix}, "quantize_per_tensor(a, 1, 0, 0, 256, u8)", "expected at most 255 for u8"},
      {{matrix}, "y, _ = _foreach_add([a, a], [a])", "expected a list of 2, not 1"},
      {{matrix}, "_assert_async(all(a), \"has a zero\")\ny = a + 1", "_assert_async: has a zero"},
      {{matrix}, "_assert_scalar(False, \"never\")\ny = a + 1", "_assert_scalar: never"},
      {{matrix}, "sym_constrain_range(5, max=4)\ny = a + 1", "expected 5 to be at most 4"},
      {{matrix}, "_assert_tensor_metadata(t(a), None, [2, 1])\ny = a + 1", "not [1, 3]"},
  });
}

TEST_CASE("A write into a view of a cache is one launch") {
  RunReport report = runFormula({}, {"f32[2, 64, 4, 8] 0", "i64[2] 5 -1", "f32[2, 8] 1"},
                                "s = view(a[1], [256, 8])\nmasked_index_put_(s, b >= 0, [b], c)\n"
                                "y = c + 1");
  CHECK(report.launches == 1);
}

} // namespace
} // namespace fusec
