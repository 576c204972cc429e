// Faults that fusion compilers are known for, in every variant: emulated, and on a GPU if there is
// one. Races and overflows need large tensors, which only the GPU gets.
#include "Checked.h"
#include "Devices.h"
#include "fusec/Driver/Compile.h"
#include "fusec/Run/Runner.h"

#include <fmt/ranges.h>

#include <bit>
#include <cmath>
#include <cstring>

using namespace fusec;

namespace {

/// The tensor whose element i is `element(i)`.
template <typename F> TensorBytes tabulate(int64_t count, F element) {
  using T = decltype(element(0));
  TensorBytes bytes(count * sizeof(T));
  for (int64_t i = 0; i < count; ++i) {
    const T value = element(i);
    std::memcpy(bytes.data() + i * sizeof(T), &value, sizeof(T));
  }
  return bytes;
}

/// A graph over the symbol M, too large for the interpreter, with its right results.
struct Large {
  std::vector<TensorBytes> inputs, outputs;
  std::map<int, TensorBytes> updatedInputs;
};

void checkAtScale(const std::string &graph, int64_t emulated, int64_t full,
                  const std::function<Large(int64_t)> &make, bool misaligned = false) {
  for (Device device : devices()) {
    const bool isGpu = device == Device::Gpu;
    const int64_t size = isGpu ? full : emulated;
    const TargetCode code =
        compile({"test.fuse", graph}, flagsFor(device), isGpu ? Stage::Cubin : Stage::Plan)
            .targets[0];
    const std::unique_ptr<Runner> runner =
        isGpu ? makeGpuRunner(code.module, code.cubin, code.ptx, code.portablePtx)
              : makeEmulator(code.module);
    Large data = make(size);
    const Invocation call{
        .symbols = {{"M", size}}, .inputs = std::move(data.inputs), .misaligned = misaligned};
    for (const ForcedVariants &forced : runner->coverVariants(call)) {
      const RunResult result = runner->run(call, forced);
      INFO(fmt::format("M={}: {}", size, fmt::join(result.variants, "; ")));
      // In brackets, so that a failure does not print the tensors.
      CHECK((result.outputs == data.outputs));
      CHECK((result.updatedInputs == data.updatedInputs));
    }
  }
}

/// The bytes `first + i % 251`. Copying makes gigabytes quickly in an unoptimised test.
TensorBytes cycle(size_t count, int first) {
  TensorBytes bytes = tabulate(251, [&](int64_t i) { return uint8_t(first + i); });
  size_t filled = bytes.size();
  bytes.resize(count);
  for (; filled < count; filled *= 2)
    std::memcpy(bytes.data() + filled, bytes.data(), std::min(filled, count - filled));
  return bytes;
}

float wholeFloat(int64_t i) { return static_cast<float>(i % 1000003); }
uint16_t asBf16(int64_t i) { return std::bit_cast<uint32_t>(static_cast<float>(i)) >> 16; }

const std::string addOneToBytes =
    "symbol M with hint=8\ninput x: u8[M, 65536]\ny = x + 1\noutput y";

} // namespace

TEST_CASE("Offsets pass 32 bits", "[pitfalls]") {
  checkAtScale(addOneToBytes, 1, 49153, [](int64_t rows) {
    Large data;
    data.inputs.push_back(cycle(rows << 16, 0));
    data.outputs.push_back(cycle(rows << 16, 1));
    CHECK(static_cast<int>(data.outputs[0].back()) == (rows == 1 ? 25 : 180));
    return data;
  });
}

TEST_CASE("A variant with 32-bit offsets gives way where they would overflow", "[pitfalls]") {
  const auto runner =
      makeEmulator(compile({"test.fuse", addOneToBytes}, {}, Stage::Plan).targets[0].module);
  auto variantFor = [&](int64_t rows) { return runner->rehearse({{{"M", rows}}}).labels.at(0); };
  CHECK(variantFor(32767) == variantFor(8));
  CHECK(variantFor(32769) != variantFor(8));
}

TEST_CASE("A transposition outgrows a grid's second dimension", "[pitfalls]") {
  checkAtScale("input x: f32[M, 4]\ny = t(x) + 1\noutput y", 2176, 8388736, [](int64_t rows) {
    auto moved = [&](int64_t i) { return wholeFloat(i % rows * 4 + i / rows) + 1; };
    return Large{{tabulate(4 * rows, wholeFloat)}, {tabulate(4 * rows, moved)}};
  });
}

TEST_CASE("Rows and pointers are not aligned to vectors", "[pitfalls]") {
  auto make = [](int64_t rows) {
    auto doubled = [](int64_t i) { return asBf16((i + i / 4096 + 1) % 101 * 2); };
    return Large{{tabulate(rows * 4097, [](int64_t i) { return asBf16(i % 101); })},
                 {tabulate(rows * 4096, doubled)}};
  };
  for (bool misaligned : {false, true})
    checkAtScale("input x: bf16[M, 4097]\ny = x[:, 1:] * 2\noutput y", 9, 4096, make, misaligned);
}

TEST_CASE("A write in place waits for reads of other elements", "[pitfalls]") {
  checkAtScale(
      "input x: f32[M, 5, 5]\ncopy_(x, transpose(x, 1, 2))", 300, 80000, [](int64_t count) {
        auto moved = [](int64_t i) { return wholeFloat(i / 25 * 25 + i % 5 * 5 + i / 5 % 5); };
        return Large{{tabulate(25 * count, wholeFloat)}, {}, {{0, tabulate(25 * count, moved)}}};
      });
}

TEST_CASE("A broadcast value is updated once, after all have read it", "[pitfalls]") {
  const std::string graph = "input s: f32[]\ninput x: f32[M]\ns += 1\ny = x * s\noutput y";
  checkAtScale(graph, 9000, 4194304, [](int64_t count) {
    auto one = [](int64_t) { return 1.0F; };
    auto two = [](int64_t) { return 2.0F; };
    return Large{
        {tabulate(1, one), tabulate(count, one)}, {tabulate(count, two)}, {{0, tabulate(1, two)}}};
  });
}

TEST_CASE("A masked start does not spoil an online softmax", "[pitfalls]") {
  checkAtScale("input x: f32[M]\ny = softmax(x, 0)\noutput y", 32768, 32768, [](int64_t count) {
    return Large{{tabulate(count, [&](int64_t i) { return i < count - 2 ? -INFINITY : 0.0F; })},
                 {tabulate(count, [&](int64_t i) { return i < count - 2 ? 0.0F : 0.5F; })}};
  });
}

TEST_CASE("Padding reads nothing from an empty tensor whose index wraps around", "[pitfalls]") {
  for (std::string moved : {"roll(x, [1], [1])", "repeat(x, [1, 2])", "flatten(transpose(x, 0, 1))",
                            "roll(x, [3])", "reshape(x, [N, M])"}) {
    const std::string graph = "input x: f32[M, N]\ny = pad(" + moved + ", [1, 3])\noutput y";
    runChecked(graph, {{"M", 5}, {"N", 0}});
    runChecked(graph, {{"M", 0}, {"N", 5}});
  }
}

TEST_CASE("Index maps keep their meaning under fusion", "[pitfalls]") {
  checkOnEachDevice({
      {{"f32[2, 1, 2] 0 1 2 3"},
       "reshape(transpose(reshape(expand(a, [2, 3, 2]), [2, 2, 3]), 0, 1), [4, 3])",
       "f32[4, 3] 0 1 0 2 3 2 1 0 1 3 2 3"},
      {{"f32[5, 0]"}, "sum(a, [1])", "f32[5] 0"},
      {{"f32[5, 0]"}, "mean(a, [1])", "f32[5] nan"},
      {{"f32[2] 0"}, "constant_pad_nd(exp(a), [1, 1])", "f32[4] 0 1 1 0"},
      {{"f32[4] 0", "i64[37] 2", "f32[37] 1"},
       "index_select(index_add(a, 0, b, c), 0, b[:1])",
       "f32[1] 37"},
  });
  checkAtScale("input x: i32[M, M]\ny = flip(repeat_interleave(flatten(x), 2), [0])\noutput y", 2,
               2, [](int64_t) {
                 return Large{{tabulate(4, [](int64_t i) { return int32_t(i + 1); })},
                              {tabulate(8, [](int64_t i) { return int32_t(4 - i / 2); })}};
               });
  checkAtScale("input x: f32[M, 3] with strides=[0, 0]\ny = sum(x, [0])\noutput y", 2, 2,
               [](int64_t) {
                 return Large{{tabulate(1, [](int64_t) { return 1.0F; })},
                              {tabulate(3, [](int64_t) { return 2.0F; })}};
               });
}

TEST_CASE("Kernels keep the corners of arithmetic", "[pitfalls]") {
  const Texts withNan{"f32[3] 1 nan 3"}, signs{"i32[2] -7 7", "i32[2] 2 -2"};
  checkOnEachDevice({
      {withNan, "stack([max(a), min(a), relu(a)[1], clamp(a, 0, 2)[1]])", "f32[4] nan"},
      {withNan, "stack([argmax(a), argmin(a)])", "i64[2] 1"},
      {{"f32[4] 5 1 1 5"}, "argmax(a)", "i64[] 0"},
      {{"f32[2, 3] 0 9 1 2 3 4"}, "argmax(t(a))", "i64[] 2"},
      {{"f32[4] -inf"}, "max(a)", "f32[] -inf"},
      {{"f32[3] 1e10 2e10 3e10"}, "softmax(a * 0.7, 0)", "f32[3] 0 0 1"},
      {{"f32[4] 10000 10001 10002 10003"}, "var(a, correction=0)", "f32[] 1.25"},
      {{"f32[3] nan inf -2"}, "a * 0", "f32[3] nan nan -0"},
      {{"f32[2] 2049 70000"}, "to(to(a, f16), f32)", "f32[2] 2048 inf"},
      {{"f32[4] 41 47 55 61", "f32[4] 41 47 55 61"}, "trunc(a / b)", "f32[4] 1"},
      {signs, "cat([a // b, a % b, div(a, b, rounding_mode=trunc), fmod(a, b)])",
       "i32[8] -4 -4 1 -1 -3 -3 -1 1"},
      {{"u8[2] 128 200"}, "to(a + a, i16)", "i16[2] 0 144"},
      {{"bool[300] 1"}, "sum(a)", "i64[] 300"},
      {{"f16[4, 4] 1"}, "r = rand([4], dtype=f16) * a\ny = (r == r[0]) & (r < 1)", "bool[4, 4] 1"},
  });
}
