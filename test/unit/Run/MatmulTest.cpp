// The product template: each kernel, operand and epilogue, against the reference interpreter.
#include "TilingCases.h"

namespace fusec {
namespace {

void check(std::initializer_list<TilingCase> cases) {
  for (const TilingCase &each : cases)
    checkTiling(each);
}

std::string product(const std::string &a, const std::string &b, const std::string &formula) {
  return fmt::format("input a: {};input b: {};y = {};output y", a, b, formula);
}

TEST_CASE("Warpgroups take every layout, and tiles that hang over the edges") {
  const std::string plain = "-split,-swapped,";
  check({{product("bf16[136, 72]", "bf16[72, 72]", "linear(a, b)"),
          plain + "128x64,-turns,cluster=2x1", "wgmma 128x64 cluster=2x1"},
         {product("f16[72, 72]", "f16[72, 136]", "a @ b"), plain + "64x64,turns,cluster=1x2",
          "wgmma 64x64 turns cluster=1x2"},
         {product("bf16[24, 264]", "bf16[24, 72]", "t(a) @ b"), plain + "256x64,-cluster",
          "wgmma 256x64"},
         {product("bf16[24, 40]", "bf16[72, 24]", "t(a) @ t(b)"), "-split,swapped,64x64,-cluster",
          "wgmma 64x64 swapped"},
         {product("bf16[3, 20, 16]", "bf16[24, 16]", "linear(a, b)"), "-split", "wgmma"},
         {product("bf16[3, 20, 16]", "bf16[3, 16, 24]", "a @ b"), "-split", "wgmma"}});
}

TEST_CASE("A ring of stages wraps, also where a block has nothing to send") {
  check({{product("bf16[70, 1024]", "bf16[16, 1024]", "linear(a, b)"),
          "64x32,cluster=2x1,-split,-swapped,stages=3", "wgmma"}});
}

TEST_CASE("The parts of a split K are added by a second kernel") {
  const std::string graph = product("bf16[12, 840]", "bf16[16, 840]", "relu(linear(a, b))");
  check({{graph, "wgmma,64x16,split=3,cluster=2x1,-swapped", "split=3", 2},
         {graph, "wgmma,128x16,-turns,deep,-cluster,swapped", "split=1 deep", 2},
         {graph, "mma,16x64,split=1,-deep", "mma 16x64 split=1", 2}});
}

TEST_CASE("A reduction of the result adds up the parts of a split K") {
  const std::string norm = "layer_norm(linear(a, b) + a[:, :48], [48])";
  const std::string fixed = product("bf16[12, 840]", "bf16[48, 840]", norm);
  const std::string symbolic =
      "symbol M with hint=32;" + product("bf16[M, 840]", "bf16[48, 840]", norm);
  check({{fixed, "wgmma,64x16,split=3,-cluster,-swapped", "added up by the reader", 2},
         {fixed, "wgmma,-split", "wgmma", 2},
         {symbolic, "mma,16x64,split=1,-deep", "added up by the reader", 2, {{"M", 13}}},
         {symbolic, "mma,16x64,split=1,-deep", "one row", 2, {{"M", 1}}}});
}

TEST_CASE("A result whose rows end within 16 bytes leaves its neighbours alone") {
  const std::string graph =
      product("bf16[40, 16]", "bf16[20, 16]", "cat([linear(a, b), a[:, :4]], 1)");
  check({{graph, "wgmma,64x32,-swapped,-split", "wgmma", 2}});
}

TEST_CASE("Rows that are odd need no padded result, and odd factors at most a copy") {
  check({{product("bf16[20, 16]", "bf16[91, 16]", "linear(a, b)"), "wgmma,64x80,-swapped,-split",
          "wgmma"},
         {product("bf16[20, 16]", "bf16[91, 16]", "linear(a, b)"), "wgmma,swapped,-split", "wgmma"},
         {product("bf16[20, 19]", "bf16[19, 24]", "a @ b"), "wgmma,-split", "wgmma", 2},
         {product("bf16[20, 19]", "bf16[19, 24]", "a @ b"), "mma,-split", "mma"},
         {product("bf16[20, 18]", "bf16[18, 22]", "a @ b"), "mma,-split", "mma"}});
}

TEST_CASE("Symbolic sizes may be empty, few or odd") {
  const std::string graph = "symbol M with hint=512;symbol N with hint=64;symbol K with hint=64;" +
                            product("bf16[M, K]", "bf16[N, K]", "linear(a, b) + 1");
  auto sizes = [](int m, int n, int k) { return SymbolValues{{"M", m}, {"N", n}, {"K", k}}; };
  check({{graph, "-split", "wgmma", 1, sizes(20, 24, 16)},
         {graph, "-split", "any size", 1, sizes(20, 23, 17)},
         {graph, "-split", "any size", 1, sizes(20, 24, 0)},
         {graph, "-split", "any size", 0, sizes(20, 0, 17)}});
}

TEST_CASE("An epilogue is part of the product's kernel") {
  const std::string inputs = "input x: bf16[20, 24];input w: bf16[128, 24];input v: bf16[128, 24];"
                             "input r: bf16[20, 128];";
  auto fused = [&](const std::string &rest, int launches = 1) {
    return TilingCase{inputs + "h = linear(x, w);" + rest, "-split", "wgmma", launches};
  };
  check(
      {fused("y = gelu(h + r[0]) + r;output y"),
       fused("y = to(h, f8e4m3);z = to(h, f32) * 2;output h, y, z"),
       fused("y = contiguous(t(h));output h, y"), fused("y = silu(h) * linear(x, v);output y"),
       fused("y = silu(h[:, :64]) * h[:, 64:];output y"),
       fused(
           "q = reshape(h, [20, 2, 64]);y = q * 2 + cat([-q[..., 32:], q[..., :32]], 2);output y"),
       fused("add_(r, h)"), fused("y = index_copy_(r, 0, flip(arange(20), [0]), h)", 2),
       fused("y = logsumexp(to(h, f32), [1]);output y", 2),
       fused("y = var(to(h, f32), [1]);output h, y", 2),
       fused("y = argmax(clamp(h, 0, 0), 1);output y", 2),
       fused("y = relu(h);s = sum(y, [0]);output y, s", 2)});
}

TEST_CASE("A norm after a product stays one kernel, and the product adds its residual") {
  check({{"input x: bf16[20, 24];input w: bf16[32, 24];input r: bf16[20, 32];"
          "h = linear(x, w) + r;y = layer_norm(h, [32]);output h, y",
          "-split", "wgmma", 2}});
}

TEST_CASE("A product also adds up a factor along K") {
  const std::string inputs = "input x: bf16[600, 136];input dy: bf16[600, 72];db = sum(dy, [0]);";
  check({{inputs + "dw = t(dy) @ x;output dw, db", "128x64,turns,cluster=1x2,-split", "wgmma", 2},
         {inputs + "dw = t(dy) @ x;output dw, db", "64x128,cluster=2x1,split=3", "wgmma", 3},
         {inputs + "dw = t(x) @ dy;output dw, db", "128x64,-turns,-cluster,-split", "swapped", 2}});
}

TEST_CASE("Quantized weights are decoded on the way in") {
  auto packed = [](const std::string &type, const std::string &codes) {
    return fmt::format("input x: {0}[19, 256];input p: u8[72, 128];input s: {0}[72, 2, 1];"
                       "c = reshape(stack([{1}], 2), [72, 2, 128]);"
                       "y = linear(x, reshape((to(c, {0}) - 8) * s, [72, 256]));output y",
                       type, codes);
  };
  check(
      {{packed("bf16", "p & 15, p >> 4"), "mma,-split", "decoding"},
       {packed("f16", "p >> 4, p & 15"), "mma,-split", "decoding"},
       {packed("bf16", "to(p, i8) << 4 >> 4, to(p, i8) >> 4"), "mma,-split", "decoding"},
       {packed("bf16", "p & 15, p >> 4"), "wgmma,-split", "wgmma", 2},
       {product("bf16[19, 80]", "i8[24, 80]", "linear(a, to(b, bf16))"), "mma,-split", "decoding"},
       {product("f16[19, 80]", "f8e4m3[80, 32]", "a @ to(b, f16)"), "mma,-split", "mma"}});
}

TEST_CASE("Factors of 8 bits have their own tensor cores") {
  const std::string f8 = "input a: f8e4m3[20, 256];input b: f8e5m2[32, 256];";
  check({{f8 + "input r: f32[20, 1];input c: f32[1, 32];y = _scaled_mm(a, t(b), r, c, "
               "out_dtype=bf16);output y",
          "wgmma,-split", "wgmma"},
         {f8 + "input r: f32[20, 2];input c: f32[2, 32];y = _scaled_mm(a, t(b), r, c, "
               "out_dtype=bf16);output y",
          "wgmma,-split", "wgmma"},
         {product("i8[20, 144]", "i8[32, 144]", "_int_mm(a, t(b))"), "wgmma,-split", "wgmma"},
         {product("i8[20, 144]", "i8[144, 32]", "_int_mm(a, b)"), "mma,-split", "mma"}});
}

TEST_CASE("A small f32 product is a reduction, with its epilogue") {
  check({{product("f32[18, 132]", "f32[21, 132]", "relu(linear(a, b))"), "", "blocks of sums"},
         {product("f32[2, 9, 1031]", "f32[2, 10, 1031]", "a @ transpose(b, 1, 2)"), "",
          "blocks of sums"}});
}

TEST_CASE("The check allows for the rounding of factors to TF32") {
  RunOptions options;
  options.flags.options.tf32 = true;
  options.flags.options.libraries = Libraries::Never;
  const RunReport report =
      runChecked("input a: f32[20, 36]\ninput b: f32[36, 24]\ny = a @ b\noutput y", {}, options);
  CHECK(report.variants.begin()->starts_with("mma"));
}

TEST_CASE("Other types and older GPUs get tiles too") {
  check({{product("f32[2, 20, 36]", "f32[2, 36, 70]", "a @ b"), "-split", "fma"},
         {product("f64[20, 36]", "f64[24, 36]", "linear(a, b)"), "-split", "fma"},
         {product("i32[20, 36]", "i32[36, 24]", "a @ b"), "-split", "fma"},
         {product("f16[20, 72]", "f16[24, 72]", "linear(a, b)"), "-split", "fma", 1, {}, 75},
         {product("bf16[136, 72]", "bf16[72, 136]", "a @ b"),
          "128x128,-split",
          "mma 128x128",
          1,
          {},
          80}});
}

} // namespace
} // namespace fusec
