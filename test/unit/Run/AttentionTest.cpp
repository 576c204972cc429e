// Attention as one kernel: the spellings that it takes, those that it must not, and odd sizes.
#include "Checked.h"
#include "Devices.h"

#include <algorithm>
#include <regex>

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

bool ran(const RunReport &report, const std::string &words) {
  return std::ranges::any_of(report.variants, [&](const std::string &label) {
    return label.find(words) != std::string::npos;
  });
}

bool isFused(const RunReport &report) { return ran(report, "attention"); }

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
           "y = scaled_dot_product_attention(q, k, v, bias[:, :1])",
           "y = scaled_dot_product_attention(q, k, v, (j <= i + 80) & (j > i + 65))",
           "y = scaled_dot_product_attention(q, k, v, (j < i - 66) & flags)",
           "y = scaled_dot_product_attention(q, k, v, (j + i) % 3 == 0)",
           "y = scaled_dot_product_attention(q, k, v, (j >= 64) & (j < 64))",
           "y = scaled_dot_product_attention(q, k[:, :1], v[:, :1], is_causal=true, "
           "enable_gqa=true)",
           "y, sums = _scaled_dot_product_flash_attention_for_cpu(q, k, k, is_causal=true)\n"
           "output sums",
           "y = scaled_dot_product_attention(q, k, v, dropout_p=0.5)",
           "y = (softmax(s, -1) * bias) @ v",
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

TEST_CASE("Attention whose scores are widened first is one kernel, and they do not overflow") {
  CHECK(isFused(runAttention(R"(
    input q: f16[2, 70, 64] with meta={"range": [0, 100]}
    input k: f16[2, 64, 150] with meta={"range": [0, 100]}
    input v: f16[2, 150, 24]
    s = _to_copy(q, dtype=f32) @ _to_copy(k, dtype=f32)
    y = _to_copy(softmax(s / 10000, -1), dtype=f16) @ v)")));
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
           "y = softmax(s, -2) @ v",
           "y = (softmax(s, -1) + 0.5) @ v",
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
                             {.mostForcedThreads = 2000})));
}

TEST_CASE("The attention kernel takes heads of up to 256, and needs no library") {
  RunOptions options;
  options.flags.options.libraries = Libraries::Never;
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

/// With every variant, on the emulator. The last runs on a GPU too.
RunReport runEveryVariant(const std::string &graph, const std::string &tiling = "") {
  RunOptions options;
  options.flags.options.tiling = tiling;
  if (gpu() && gpu()->sm == 90)
    runAttention(graph, {}, options);
  return runChecked(graph + "\noutput y", {}, options);
}

TEST_CASE("Warpgroups take item after item, in any tiling") {
  const std::string graph = R"(
    input q: bf16[1, 4, 100, 16]
    input k: bf16[1, 2, 100, 16]
    input v: bf16[1, 2, 100, 16]
    y = scaled_dot_product_attention(q, k, v, is_causal=true, enable_gqa=true))";
  for (const char *tiling : {"64x48", "128x80", "192x32"}) {
    INFO(tiling);
    CHECK(ran(runEveryVariant(graph, std::string("wgmma,") + tiling), "attention wgmma"));
  }
}

TEST_CASE("Decoding splits the keys, and reads pages and f8 in place") {
  const std::string cache = R"(
    input q: bf16[2, 4, Q, 16]
    input pages: TYPE[9, 16, 1, 16]
    input table: i64[2, 20] with meta={"range": [0, 9]}
    input lengths: i64[2] with meta={"range": [0, 320]}
    input scale: f32[]
    k = to(transpose(reshape(index(pages, [table]), [2, 320, 1, 16]), 1, 2), bf16) SCALED
    seen = arange(320) <= lengths[:, none, none, none] + arange(Q)[:, none]
    y = scaled_dot_product_attention(q, k, k, seen, enable_gqa=true))";
  for (const char *type : {"bf16", "f8e4m3"}) {
    for (const char *queries : {"1", "5"}) {
      std::string graph = std::regex_replace(cache, std::regex("TYPE"), type);
      graph = std::regex_replace(graph, std::regex("Q"), queries);
      graph = std::regex_replace(graph, std::regex("SCALED"), type[0] == 'f' ? "* scale" : "");
      const RunReport report = runEveryVariant(graph);
      CHECK(ran(report, "split="));
      // The attention, the merge, and the check of the table.
      CHECK(report.launches == 3);
    }
  }
}

TEST_CASE("A cache may hold anything past its length") {
  for (int queries : {1, 70}) {
    for (const char *seen : {"slot < length", "slot < 37", "slot * 2 < length * 2",
                             "where(slot < length, 0.0, -inf)"}) {
      const std::string graph = fmt::format(R"(
        input q: f16[1, 4, {}, 16]
        input length: i64[1, 1] with meta={{"range": [37, 38]}}
        input one: f16[300, 16] with meta={{"range": [1, 1]}}
        slot = arange(300)
        kv = where(slot[:, none] < length, one, nan)[none, none]
        y = all(abs(scaled_dot_product_attention(q, kv, kv, {}, enable_gqa=true) - 1) < 0.002)
        output y)",
                                            queries, seen);
      INFO(graph);
      for (Device device : devices())
        CHECK(spell(runGraph({"test.fuse", graph}, {.device = device, .flags = flagsFor(device)})
                        .outputs.at("y")) == spell(parseTensor("bool[] 1")));
    }
  }
}

TEST_CASE("Layers share the summary of a mask that is no plain bound") {
  for (const char *mask : {"same", "same & (i >= j)", "where(same, 0.0, -3e38)", "flags"}) {
    const RunReport report = runEveryVariant(fmt::format(R"(
      input q: bf16[4, 9, 16]
      input x: bf16[1, 260, 16]
      input cut: i64[] with meta={{"range": [100, 200]}}
      input flags: bool[260]
      i = arange(9)[:, none] * 30
      j = arange(260)
      same = (i // cut == j // cut) & (i > 5)
      mask = {}
      h = scaled_dot_product_attention(q, x, x, mask)
      y = scaled_dot_product_attention(h, x, x, mask))",
                                                         mask));
    // Each layer has two, since its keys are split. A mask that is computed is stored first.
    CHECK(report.launches == (mask == std::string("flags") ? 5 : 6));
  }
}

TEST_CASE("A finite bias hides keys of a symbolic count, unless it hides them all") {
  const std::string graph = R"(
    symbol L with hint=512
    input q: bf16[3, 4, L, 16]
    lengths = arange(3)[:, none, none, none] * 70
    y = scaled_dot_product_attention(q, q, q, where(arange(L) < lengths, 0.0, -3e38)))";
  for (int64_t length : {1, 67, 150})
    CHECK(isFused(runAttention(graph, {{"L", length}})));
}

TEST_CASE("A bias that each sequence would look up again is stored first, if it fits") {
  const std::string graph = R"(
    symbol B with hint=256
    symbol L with hint=70
    input q: bf16[B, 2, L, 16]
    input table: bf16[9, 2]
    input places: i64[L, L] with meta={"range": [0, 9]}
    y = scaled_dot_product_attention(q, q, q, permute(embedding(table, places), [2, 0, 1])))";
  RunOptions options{.allVariants = GENERATE(false, true)};
  options.flags.options.slabBytes = 2 * 72 * 72 * 2;
  const RunReport stored = runAttention(graph, {{"B", 2}, {"L", GENERATE(9, 67)}}, options);
  const RunReport tooLarge = runAttention(graph, {{"B", 2}, {"L", 73}}, options);
  CHECK((isFused(stored) && isFused(tooLarge)));
  CHECK(stored.launches == tooLarge.launches + 1);
}

TEST_CASE("The gradient of attention stores no scores") {
  struct Case {
    const char *mask, *options, *outputs;
    int kernels; ///< For gradients, beside the attention and the sum of its result's.
  };
  for (auto [mask, options, outputs, kernels] :
       std::vector<Case>{{"none", "0.0, [true, true, true, false], true", "dq, dk, dv", 2},
                         {"bias", "0.0, [true, true, true, false]", "dq, dk, dv", 2},
                         {"none", "0.3, [true, true, true, false]", "dq, dk, dv", 2},
                         {"none", "0.0, [true, false, false, false]", "dq", 1},
                         {"none", "0.0, [false, true, false, false]", "dk", 1}}) {
    const RunReport report = runEveryVariant(fmt::format(R"(
      input q: bf16[1, 2, 70, 16]
      input k: bf16[1, 1, 66, 16]
      input v: bf16[1, 1, 66, 24]
      input dy: bf16[1, 2, 70, 24]
      input bias: bf16[70, 66]
      input total: f32[1, 2, 70] with meta={{"range": [4, 5]}}
      input seed: i64[]
      y = scaled_dot_product_attention(q, k, v, enable_gqa=true)
      dq, dk, dv, _ = _scaled_dot_product_efficient_attention_backward(dy, q, k, v, {}, y, total, seed, seed, {})
      output {})",
                                                         mask, options, outputs));
    INFO(options);
    CHECK(ran(report, "attention wgmma"));
    CHECK(report.launches == 2 + kernels);
  }
}

TEST_CASE("Huge scores keep their order") {
  checkOnEachDevice({{{"bf16[16, 16] 3e9", "bf16[16, 16] 2"},
                      "scaled_dot_product_attention(a, a, b)",
                      "bf16[16, 16] 2"}});
}

} // namespace
} // namespace fusec
