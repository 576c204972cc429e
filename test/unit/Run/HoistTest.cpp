// Work on weights: what is prepared, by the printed layout, and that the results stay right.
#include "Devices.h"
#include "fusec/Driver/Compile.h"

using namespace fusec;

namespace {

Module moduleOf(const std::string &graph, const Options &options = {}) {
  return compile({"test.fuse", graph}, {options}, Stage::Plan).targets[0].module;
}

/// Checks each entry against the reference. Gives the launches of the last.
int checkEntries(const std::string &graph, const Options &flags = {}) {
  int launches = 0;
  for (Device device : devices()) {
    for (const Plan &plan : moduleOf(graph, flags).entries) {
      RunOptions options{.device = device, .flags = flagsFor(device), .allVariants = true};
      options.flags.options = flags;
      if (!plan.interface.entry.empty())
        options.flags.entries = {plan.interface.entry};
      launches = runGraph({"test.fuse", graph}, options).launches;
    }
  }
  return launches;
}

void checkHoisting(const std::string &graph, const std::string &layout, int launches,
                   const Options &options = {}) {
  INFO(graph);
  CHECK("\n" + toString(moduleOf(graph, options).weights.value()) == layout);
  CHECK(checkEntries(graph, options) == launches);
}

const std::string batchNorm = R"(
weight scale: bf16[16]
weight shift: bf16[16]
weight mean: bf16[16]
weight variance: bf16[16] with meta={"range": [0.5, 2]}
y = relu(batch_norm(c, scale, shift, mean, variance, false, 0.1, 1e-5, true))
output y
)";

} // namespace

TEST_CASE("a weight that is used as it is needs no work, and a dead one vanishes") {
  checkHoisting(R"(
input x: bf16[16, 32]
weight w: bf16[16, 32]
weight unused: f32[3]
state idle: f32[3]
y = linear(x, w)
output y)",
                R"(
prepared w: 1024 bytes
)",
                1);
}

TEST_CASE("casts and transposes run once, and equal layers share their preparation") {
  checkHoisting(R"(
input x: f32[16, 32]
weight a: f32[32, 32]
weight b: f32[32, 32]
y = x @ a @ b
output y)",
                R"(
prepared a.prepared: 2048 bytes = prepare_0(a)
prepared b.prepared: 2048 bytes = prepare_0(b)
)",
                3, {.autocast = DType::BF16});
}

TEST_CASE("a tied weight is held once, however it is read") {
  checkHoisting(R"(
input ids: i64[4] with meta={"range": [0, 24]}
weight w: f32[24, 16]
y = linear(embedding(w, ids), w) @ w
output y)",
                R"(
prepared w: 1536 bytes
)",
                2);
}

TEST_CASE("siblings lie in one matrix, whether or not an entry joins them") {
  const std::string graph = R"(
weight q: bf16[32, 32]
weight k: bf16[16, 32]
weight qb: bf16[32]
entry apart
input x: bf16[1, 32]
y = linear(x, k)
output y
entry joined
input x: bf16[12, 32]
y = linear(x, q, qb) * repeat(linear(x, k), [1, 2])
output y)";
  checkHoisting(graph, R"(
prepared k: 1024 bytes at 2048 of q.joined
prepared qb: 64 bytes at 0 of qb.joined
prepared q: 2048 bytes at 0 of q.joined
prepared q.joined: 3072 bytes
prepared qb.joined: 96 bytes
)",
                2);
}

TEST_CASE("a table that is stored in another order keeps its values") {
  CHECK(checkEntries(R"(
weight table: f32[9, 3]
weight places: i64[4, 5] with meta={"range": [0, 8]}
input scores: f32[N, 3, 5, 4]
y = scores + permute(embedding(table, places), [2, 1, 0])
output y)") == 1);
}

TEST_CASE("a table is stored however large its indices are") {
  checkHoisting(R"(
weight table: bf16[2, 9]
weight places: i64[100, 100] with meta={"range": [0, 8]}
input scores: bf16[3, 2, 100, 100]
y = scores + index(table, [none, places])
output y)",
                R"(
prepared places.prepared: 10000 bytes = prepare_0(places)
prepared places.prepared.2: 40000 bytes = prepare_1(table, places)
)",
                1);
}

TEST_CASE("misaligned weights are copied, so that they need no kernels of their own") {
  const std::string graph = R"(
weight v: bf16[64]
weight w: bf16[16, 64]
input x: bf16[]
y = sum(w * v * x, [1])
output y)";
  for (Device device : devices()) {
    const RunOptions options{.device = device, .flags = flagsFor(device), .check = true};
    RunOptions misaligned = options;
    misaligned.misalign = true;
    CHECK(runGraph({"test.fuse", graph}, misaligned).variants ==
          runGraph({"test.fuse", graph}, options).variants);
  }
}

TEST_CASE("siblings that share a bias are joined") {
  checkHoisting(R"(
input x: bf16[24, 32]
weight q: bf16[32, 32]
weight k: bf16[32, 32]
weight b: bf16[32]
y = matmul(linear(x, q, b), transpose(linear(x, k, b), 0, 1)) + b[:24]
output y)",
                R"(
prepared b: 64 bytes at 0 of b.joined
prepared k: 2048 bytes at 2048 of q.joined
prepared q: 2048 bytes at 0 of q.joined
prepared q.joined: 4096 bytes
prepared b.joined: 128 bytes
prepared b.2: 64 bytes at 64 of b.joined
)",
                2);
}

TEST_CASE("each sibling's activation is in the joined product's kernel") {
  for (const std::string second : {"relu(linear(x, b))", "silu(linear(x, b))", "linear(x, b)"})
    checkHoisting(R"(
input x: bf16[24, 32]
weight a: bf16[32, 32]
weight b: bf16[32, 32]
y = matmul(relu(linear(x, a)), transpose()" +
                      second + R"(, 0, 1))
output y)",
                  R"(
prepared b: 2048 bytes at 2048 of a.joined
prepared a: 2048 bytes at 0 of a.joined
prepared a.joined: 4096 bytes
)",
                  2);
  CHECK(checkEntries(R"(
input x: bf16[2, 16, 6, 6] with strides=[576, 1, 96, 16]
weight a: bf16[16, 16, 1, 1]
weight b: bf16[32, 16, 1, 1]
weight c: bf16[32, 16, 3, 3]
y = conv2d(relu(conv2d(x, a)), c, padding=[1, 1]) + conv2d(x, b)
output y)") == 2);
}

TEST_CASE("the two products of a gate stay apart where they fuse with it") {
  checkHoisting(R"(
input x: bf16[1, 64]
weight gate: bf16[32, 64]
weight up: bf16[32, 64]
y = silu(linear(x, gate)) * linear(x, up)
output y)",
                R"(
prepared up: 4096 bytes
prepared gate: 4096 bytes
)",
                1);
}

TEST_CASE("odd columns are padded for the library when the weights are loaded") {
  const std::string graph = "input x: bf16[128, 128]\nweight w: bf16[131, 128]\n"
                            "y = linear(x, w)\noutput y";
  Options withLibrary;
  withLibrary.libraries = Libraries::Always;
  checkHoisting(graph, R"(
prepared w: 33536 bytes at 0 of w.joined
prepared w.joined: 34816 bytes
)",
                2, withLibrary);
  checkHoisting(graph, "\nprepared w: 33536 bytes\n", 1);
}

TEST_CASE("a batch norm is folded into the convolution before it") {
  const std::string convolution =
      GENERATE("weight w: bf16[16, 12, 3, 3]\nc = conv2d(x, w, none, [1], [1])",
               "weight w: bf16[16, 12, 1, 1]\nweight b: bf16[16]\nc = conv2d(x, w, b, [2])",
               "weight w: bf16[16, 6, 3, 3]\nc = conv2d(x, w, none, [1], [0], [1], 2)");
  const std::string graph =
      "symbol N with hint=2\ninput x: bf16[N, 12, 6, 6]\n" + convolution + batchNorm;
  INFO(graph);
  const WeightLayout layout = moduleOf(graph).weights.value();
  REQUIRE(layout.tensors.size() == 2);
  CHECK(layout.weights.size() >= 5);
  checkEntries(graph);
  CHECK(moduleOf(graph, {.emulatePrecisionCasts = true}).weights.value().tensors.size() > 2);
}

TEST_CASE("a scale without a shift is not folded, since the weights could underflow") {
  const std::string graph = "input x: f16[12, 16]\nweight w: f16[16, 16]\nweight b: f16[16]\n"
                            "weight gamma: f16[16]\ny = linear(x, w, b) * gamma\noutput y";
  CHECK(moduleOf(graph).preparations.empty());
}

TEST_CASE("a table is computed once for all entries, but a mask stays a formula") {
  const std::string graph = R"(
weight w: f32[8]
table = cos(arange(64)[:, none] * exp(arange(8) * -0.5))
entry a
symbol P with max=63, hint=5
y = table[P] * w
output y
entry b
y = where(tril(ones([64, 8], dtype=bool)), table, 0) + w
output y)";
  const Module module = moduleOf(graph);
  CHECK(module.weights.value().tensors.at(0).bytes + module.weights.value().tensors.at(1).bytes ==
        64 * 8 * 4 + 8 * 4);
  checkEntries(graph);
  const std::string masked = "input x: f32[8, 8]\nweight w: f32[8]\n"
                             "y = where(tril(ones([8, 8], dtype=bool)), x, w)\noutput y";
  CHECK(moduleOf(masked).preparations.empty());
}

TEST_CASE("quantized weights stay packed") {
  checkHoisting(R"(
input x: bf16[1, 1024]
weight w: u8[160, 512]
weight scale: bf16[160, 1]
both = reshape(stack([w & 15, w >> 4], -1), [160, 1024])
y = linear(x, to(both, bf16) * scale)
output y)",
                R"(
prepared scale: 320 bytes
prepared w: 81920 bytes
)",
                1);
}

TEST_CASE("entries share their kernels") {
  const std::string entry = "input x: f32[64, 64]\ny = softmax(x, -1)\noutput y\n";
  CHECK(moduleOf("entry a\n" + entry + "entry b\n" + entry).kernels().size() ==
        moduleOf(entry).kernels().size());
}
