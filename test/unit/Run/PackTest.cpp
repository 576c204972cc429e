// Work on many tensors takes few launches, and code that does not grow with their number.
#include "Checked.h"
#include "fusec/Driver/Compile.h"

#include <fmt/ranges.h>

namespace fusec {
namespace {

using Graphs = std::function<std::string(int count)>;

/// `[p0, p1, ...]`
std::string listOf(std::string_view name, int count) {
  std::vector<std::string> names;
  for (int i = 0; i < count; ++i)
    names.push_back(fmt::format("{}{}", name, i));
  return fmt::format("[{}]", fmt::join(names, ", "));
}

/// For each letter a list of inputs of many lengths, for which `{letter}` stands in `body`. `{n}`
/// is a list of names for results.
Graphs overLists(std::string letters, std::string body) {
  return [=](int count) {
    std::string text;
    for (char letter : letters)
      for (int i = 0; i < count; ++i)
        text += fmt::format("input {}{}: f32[{}]\n", letter, i, i == 7 ? 40001 : 9 + i * 37 % 500);
    std::vector<double> rates;
    for (int i = 0; i < count; ++i)
      rates.push_back((i + 0.5) / 3000);
    return text + fmt::format(fmt::runtime(body), fmt::arg("p", listOf("p", count)),
                              fmt::arg("g", listOf("g", count)), fmt::arg("m", listOf("m", count)),
                              fmt::arg("v", listOf("v", count)), fmt::arg("n", listOf("n", count)),
                              fmt::arg("rates", rates));
  };
}

size_t largestKernel(const std::string &text) {
  size_t largest = 0;
  for (Compilation compiled = compile({"test.fuse", text}, {}, Stage::Plan);
       const Kernel &kernel : compiled.targets[0].module.entries[0].kernels)
    largest = std::max(largest, kernel.regTypes.size());
  return largest;
}

/// Only the search for a block's nest grows, with the logarithm of their number.
void checkCodeSize(const Graphs &graphs) {
  CHECK(largestKernel(graphs(260)) < largestKernel(graphs(65)) + 50);
}

TEST_CASE("An optimizer step is as few launches as its parameters fit in") {
  Graphs adamW = overLists("pgmv", R"(
    _foreach_mul_({p}, 0.999)
    _foreach_lerp_({m}, {g}, 0.1)
    _foreach_abs_({v})
    _foreach_addcmul_({v}, {g}, {g}, 0.001)
    {n} = _foreach_sqrt({v})
    _foreach_add_({n}, 0.125)
    _foreach_addcdiv_({p}, {m}, {n}, {rates})
  )");
  CHECK(runChecked(adamW(300)).launches == 1);
  CHECK(runChecked(adamW(1000)).launches == 2);
  checkCodeSize(adamW);
}

TEST_CASE("Gradients are clipped in a fixed number of launches") {
  Graphs clipping = overLists("g", R"(
    {n} = _foreach_norm({g})
    total = linalg_vector_norm(stack({n}))
    _foreach_mul_({g}, clamp(1.0 / (total + 1e-6), max=1.0))
    output total
  )");
  // The stack's zeros, the norms' parts and totals, the norm of those, and the scaling.
  CHECK(runChecked(clipping(300)).launches == 5);
  checkCodeSize(clipping);
}

TEST_CASE("Many pieces are concatenated by shared code") {
  Graphs flattening = overLists("g", "y = cat({g})\noutput y");
  CHECK(runChecked(flattening(100)).launches == 2);
  checkCodeSize(flattening);
}

TEST_CASE("Whole reductions of different kinds and of any length share two launches") {
  for (int length : {0, 1, 50001})
    CHECK(runChecked(R"(
      input a: f32[N]
      input b: bf16[N + 5, 3]
      input c: f64[2 * N + 1]
      input d: i32[70001]
      w = sum(a)
      x = mean(b)
      y = argmax(c)
      add_(d, 1)
      z = amax(d)
      output w, x, y, z)",
                     {{"N", length}})
              .launches == 2);
}

TEST_CASE("Layers that are planned once keep their own tensors and temporaries") {
  // The second and third layers are equal. The last differs in a stride, and in what it overwrites.
  std::string text = "input h0: f32[2, 9000]\n";
  for (int layer = 0; layer < 4; ++layer)
    text += fmt::format("input w{0}: f32[2, 9000]{2}\n"
                        "s{0}, _ = sort(h{0} + w{0})\n"
                        "h{1} = flip(s{0}, [0]) - amax(s{0})\n"
                        "copy_(w{3}, h{1})\n",
                        layer, layer + 1, layer == 3 ? " with strides=[9004, 1]" : "",
                        std::min(layer, 2));
  runChecked(text + "output h4");
}

} // namespace
} // namespace fusec
