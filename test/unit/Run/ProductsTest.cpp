// Matrix products and what is made of them: literal results, and each way of running them.
#include "Checked.h"
#include "Formulas.h"

#include <algorithm>

namespace fusec {
namespace {

TEST_CASE("Products give PyTorch's results") {
  const std::string a = "f32[2, 2] 1 2 3 4", line = "f32[1, 1, 4] 1 2 3 4";
  const std::string taps = "f32[1, 1, 2] 1 10", zeros = "f32[1, 1, 2, 1] 0";
  const std::string gradients = " = convolution_backward(a[..., :2], a, b, none, [2], [0], [1], "
                                "false, [0], 1, [true, true, true])";
  checkRows({
      {{a}, "a @ a", "f32[2, 2] 7 10 15 22"},
      {{"f32[2, 0] 0"}, "a @ t(a)", "f32[2, 2] 0"},
      {{"c64[2] 1 2 3 4"}, "vdot(a, a * 1j)", "c64[] 0 30"},
      {{a, "f32[2] nan"}, "addmm(b, a, a, beta=0, alpha=2)", "f32[2, 2] 14 20 30 44"},
      {{a}, R"(einsum("ii,...j->j...", [a, a]))", "f32[2, 2] 5 15 10 20"},
      {{"f8e4m3[2, 2] 1 2 3 4", "f32[] 2"},
       "_scaled_mm(a, a, b, b, out_dtype=bf16)",
       "bf16[2, 2] 28 40 60 88"},
      {{line, taps}, "conv1d(a, b, padding=same)", "f32[1, 1, 4] 21 32 43 4"},
      {{line, taps}, "conv1d(a, b, none, 2, 1, 2)", "f32[1, 1, 2] 20 42"},
      {{line, taps}, "conv_transpose1d(a, b, none, 3, 2, 1)", "f32[1, 1, 8] 0 2 20 0 3 30 0 4"},
      {{"f32[1, 1, 2] 1 inf", "f32[1, 1, 3] 1 2 3"},
       "conv_transpose1d(a, b, none, 2)",
       "f32[1, 1, 5] 1 2 inf inf inf"},
      {{line, taps},
       "conv_transpose1d(a, b, none, 2, 0, 0, 1, 2)",
       "f32[1, 1, 9] 1 0 12 0 23 0 34 0 40"},
      {{line, taps}, "y, _, _" + gradients, "f32[1, 1, 4] 1 10 2 20"},
      {{line, taps}, "_, y, _" + gradients, "f32[1, 1, 2] 7 10"},
      {{zeros, "f32[1, 1, 2, 1] 2 4"},
       "scaled_dot_product_attention(a, a, b, is_causal=true)",
       "f32[1, 1, 2, 1] 2 3"},
      {{zeros, "f32[1, 1, 2, 1] 2 4", "bool[2, 2] 0 0 0 1"},
       "scaled_dot_product_attention(a, a, b, c)",
       "f32[1, 1, 2, 1] 0 4"},
      {{a}, "rnn_relu_cell(a, -a, a, t(a))", "f32[2, 2] 0 1 0 3"},
      {{"f32[1, 3] inf 0 0", "f32[1, 1] 6"}, "y, _ = _thnn_fused_gru_cell(a, a, b)", "f32[1, 1] 3"},
      {{"f32[1, 4] inf 0 inf -inf", "f32[1, 1] 6"},
       "_, y, _ = _thnn_fused_lstm_cell(a, a, b)",
       "f32[1, 1] 4"},
  });
}

RunOptions withLibrary() {
  RunOptions options{.mostForcedThreads = 20'000};
  options.flags.options.libraries = Libraries::Always;
  return options;
}

TEST_CASE("A large product can be a library call, with copies only of what is no matrix") {
  struct Case {
    const char *a, *b, *formula;
    int launches;
  };
  for (auto [a, b, formula, launches] : std::vector<Case>{
           {"bf16[2, 9, 16]", "bf16[12, 16]", "linear(a, b, b[0, 2:14])", 1},
           {"f32[2, 16, 9]", "f32[2, 16, 10]", "transpose(a, 1, 2) @ b", 1},
           {"f64[9, 16]", "f64[3, 16, 10]", "a @ b", 1},
           {"f16[9, 16]", "f16[16, 10]", "t(mm(a, b, f32))", 1},
           {"f16[9, 16]", "f16[16, 10]", "gelu(a @ b)", 2},
           {"f32[9, 32]", "f32[16, 10]", "a[:, ::2] @ b", 2},
           {"f32[9, 16]", "f32[16, 10]", "addmm(a[:, :1], a, b)", 2},
           {"f32[1, 2, 9, 16]", "f32[1, 1, 12, 16]",
            "scaled_dot_product_attention(a, b, b, is_causal=true, enable_gqa=true)", 3}}) {
    INFO(formula);
    RunReport report =
        runChecked(fmt::format("input a: {}\ninput b: {}\ny = {}\noutput y", a, b, formula), {},
                   withLibrary());
    CHECK(report.launches == launches);
    CHECK(report.summary.find("cuBLASLt") != std::string::npos);
  }
}

TEST_CASE("The count of rows picks the kernel, and only the library needs weights unpacked") {
  const std::string graph = R"(
    input x: f32[M, 32]
    input packed: u8[12, 16]
    input scale: f32[12, 1]
    weight = (reshape(stack([packed & 15, packed >> 4], 2), [12, 32]) - 8.0) * scale
    y = linear(x, weight)
    output y)";
  for (auto [rows, launches] : {std::pair(0, 0), {1, 1}, {3, 1}, {8, 1}, {9, 2}})
    CHECK(runChecked(graph, {{"M", rows}}).launches == launches);
}

bool ran(const RunReport &report, std::string_view variant) {
  return std::ranges::count(report.variants, variant) > 0;
}

TEST_CASE("Dimensions that are not aligned are padded for the library where a product is large") {
  struct Case {
    std::string a, b, product;
    int launches;
  };
  for (const auto &[a, b, product, launches] :
       std::vector<Case>{{"128, 128", "16, 128", "linear(a, b)", 1},
                         {"9, 128", "11, 128", "linear(a, b)", 2},
                         {"128, 128", "11, 128", "linear(a, b)", 4},
                         {"128, 128", "11, 128", "linear(a, b, b[0, 3:14])", 6},
                         {"128, 11", "128, 11", "linear(a, b)", 5},
                         {"2, 129, 11", "2, 129, 128", "bmm(transpose(a, 1, 2), b)", 4},
                         {"129, 131", "129, 133", "mm(t(a), b)", 6},
                         {"129, 131", "131, 133", "mm(a, b)", 7}}) {
    INFO(product << " of " << a << " and " << b);
    const std::string inputs = fmt::format("input a: bf16[{}]\ninput b: bf16[{}]\n", a, b);
    CHECK(runChecked(inputs + "y = " + product + "\noutput y", {}, withLibrary()).launches ==
          launches);
  }
  for (int depth : {0, 5, 16})
    runChecked("symbol K with hint=11\ninput a: bf16[128, K]\ny = linear(a, a)\noutput y",
               {{"K", depth}}, withLibrary());
}

TEST_CASE("Scores are held a slab at a time") {
  const std::string heads = "input a: f32[3, 4, 27, 16]\ninput b: f32[3, 2, 12, 16]\ny = ";
  const std::string attention = heads + "scaled_dot_product_attention(a, b, b, enable_gqa=true, ";
  struct Case {
    std::string graph;
    int64_t slabBytes;
    int axis;
  };
  for (const auto &[graph, slabBytes, axis] :
       std::vector<Case>{{attention + "is_causal=true)", 11000, 0},
                         {attention + "is_causal=true)", 3000, 1},
                         {attention + "attn_mask=a[0, :, :, :12])", 1400, 2},
                         {attention + "dropout_p=0.5)", 700, 3}}) {
    RunOptions options;
    options.flags.options.slabBytes = slabBytes;
    INFO(graph << " in " << slabBytes);
    CHECK(ran(runChecked(graph + "\noutput y", {}, options),
              fmt::format("slabs along axis {}", axis)));
  }
}

TEST_CASE("The launch picks the axis of the slabs") {
  const std::string graph = R"(
    input x: f32[B, 2, T, 16]
    y, sums = _scaled_dot_product_flash_attention_for_cpu(x, x, x, is_causal=true)
    output y, sums)";
  RunOptions options;
  options.flags.options.slabBytes = 2000;
  options.mostForcedThreads = 20'000;
  for (auto [batch, tokens] : {std::pair(0, 9), {2, 0}, {5, 10}, {2, 20}, {2, 37}})
    runChecked(graph, {{"B", batch}, {"T", tokens}}, options);
}

TEST_CASE("A product over nothing is its bias") {
  runChecked("input x: f32[9, K]\ninput b: f32[9]\ny = linear(x, x, b)\noutput y", {{"K", 0}});
}

} // namespace
} // namespace fusec
