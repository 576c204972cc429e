// Attention as one kernel: the spellings that it takes, those that it must not, and odd sizes.
#include "Checked.h"
#include "Devices.h"

#include <algorithm>

namespace fusec {
namespace {

/// On the GPU, if there is one with tensor cores.
RunReport runAttention(const std::string &graph, const SymbolValues &sizes = {},
                       RunOptions options = {}) {
  if (gpu() && Target{gpu()->sm}.hasFragments()) {
    options.device = Device::Gpu;
    options.flags.targets = flagsFor(Device::Gpu).targets;
  }
  options.check = true;
  options.inputs.sizes = sizes;
  INFO(graph);
  return runGraph({"test.fuse", graph + "\noutput y\n"}, options);
}

bool isFused(const RunReport &report) {
  return std::ranges::count(report.variants, "fused attention") > 0;
}

const char *const heads = R"(
  input q: bf16[1, 2, 70, 16]
  input k: bf16[1, 2, 150, 16]
  input v: bf16[1, 2, 150, 24]
  input flags: bool[1, 1, 70, 150]
  input bias: bf16[2, 70, 150]
  i = arange(70)[:, none]
  j = arange(150)
  s = q @ transpose(k, 2, 3)
)";

TEST_CASE("Attention is one kernel, whatever is done to its scores") {
  for (const char *formula : {
           "y = scaled_dot_product_attention(q, k, v)",
           "y = scaled_dot_product_attention(q, k, v, is_causal=true, scale=-0.3)",
           "y = scaled_dot_product_attention(q, k, v, flags)",
           "y = scaled_dot_product_attention(q, k, v, bias)",
           "y = scaled_dot_product_attention(q, k, v, (j <= i + 80) & (j > i + 65))",
           "y = scaled_dot_product_attention(q, k, v, (j < i - 66) & flags)",
           "y = scaled_dot_product_attention(q, k, v, (j + i) % 3 == 0)",
           "y = scaled_dot_product_attention(q, k[:, :1], v[:, :1], is_causal=true, "
           "enable_gqa=true)",
           "y, sums = _scaled_dot_product_flash_attention_for_cpu(q, k, k, is_causal=true)\n"
           "output sums",
           "y = softmax(s * 0.25, -1) @ v",
           "y = softmax(masked_fill(s, j > i, -inf), -1) @ v",
           "y = softmax(where(triu(ones([70, 150], dtype=bool), 70), s, -inf), -1) @ v",
           "y = softmax(masked_fill(s, j >= i, -inf), -1) @ v",
           "y = softmax(masked_fill(s, flags, -3e38), -1) @ v",
           "y = to(softmax(5 * tanh(s / 5) - 0.1 * abs(i - j), -1), bf16) @ v",
       }) {
    INFO(formula);
    const RunReport report = runAttention(std::string(heads) + formula);
    CHECK(isFused(report));
    CHECK(report.launches == 1);
  }
}

TEST_CASE("Keys and values that are not rows in memory are copied for the attention kernel") {
  for (const char *operands : {"q, k * k, v", "q, k, v[..., 4:20]", "q, v[..., 1:17], flip(v, [3])",
                               "q * 2, cat([q, k], 2), cat([q, k], 2)"}) {
    INFO(operands);
    CHECK(isFused(
        runAttention(fmt::format("{}y = scaled_dot_product_attention({})", heads, operands))));
  }
}

TEST_CASE("Scores stay in memory where the kernel would change their meaning") {
  for (const char *formula : {
           "y = scaled_dot_product_attention(q, k, v, dropout_p=0.5)",
           "y = softmax(s, -2) @ v",
           "y = (softmax(s, -1) + 0.5) @ v",
           "y = (softmax(s, -1) * bias) @ v",
           "y = square(softmax(s, -1)) @ v",
           "y = to(to(softmax(s, -1), f8e4m3), bf16) @ v",
           "y = transpose(softmax(s, -1), 2, 3) @ q",
           "p = softmax(s, -1)\ny = p @ v\noutput p",
           "y = softmax(s, -1) @ v\noutput s",
       }) {
    INFO(formula);
    CHECK_FALSE(isFused(runAttention(std::string(heads) + formula)));
  }
  RunOptions exact;
  exact.flags.options.emulatePrecisionCasts = true;
  CHECK_FALSE(isFused(runAttention(std::string(heads) + "y = softmax(s, -1) @ v", {}, exact)));
}

TEST_CASE("The attention kernel takes any counts of queries and keys") {
  const std::string graph = R"(
    input q: f16[B, S, 4, 40]
    input kv: f16[B, T, 2, 2, 40]
    k = transpose(kv[:, :, 0], 1, 2)
    v = transpose(kv[:, :, 1], 1, 2)
    y = scaled_dot_product_attention(transpose(q, 1, 2), k, v, is_causal=true, enable_gqa=true))";
  for (auto [batch, queries, keys] :
       {std::tuple(0, 9, 9), {1, 9, 0}, {1, 1, 65}, {2, 9, 1}, {1, 129, 63}, {1, 67, 129}})
    CHECK(isFused(runChecked(graph + "\noutput y", {{"B", batch}, {"S", queries}, {"T", keys}},
                             {.mostForcedThreads = 2000})) == (keys > 0));
}

TEST_CASE("The attention kernel takes heads of up to 256, and needs no library") {
  RunOptions options;
  options.flags.options.usesLibraries = false;
  for (int head : {16, 64, 72, 128, 256})
    CHECK(isFused(runAttention(
        fmt::format("input x: bf16[35, {}]\ny = scaled_dot_product_attention(x, x, x[:, :16])",
                    head),
        {}, options)));
}

TEST_CASE("In the attention kernel a query that sees no key gives zeros, and a softmax NaN") {
  const std::string ones = "f16[16, 16] 1";
  checkOnEachDevice({
      {{ones}, "scaled_dot_product_attention(a, a, a, a < 0)", "f16[16, 16] 0"},
      {{ones}, "softmax(a @ t(a) - inf, 1) @ a", "f16[16, 16] nan"},
      {{ones, "f32[16, 16] -3.4e38"}, "scaled_dot_product_attention(a, a, a, b)", "f16[16, 16] 1"},
  });
}

} // namespace
} // namespace fusec
