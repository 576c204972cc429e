// Draws of categories: their distributions, their checks, and the samplers that are built of them.
#include "Checked.h"
#include "Formulas.h"

#include "fusec/Support/Files.h"

#include <numeric>
#include <set>

namespace fusec {
namespace {

std::vector<int64_t> drawn(const Texts &inputs, const std::string &formula) {
  const Tensor y = runFormula({.check = true}, inputs, formula).outputs.at("y");
  std::vector<int64_t> draws;
  for (int64_t i = 0; i < y.count(); ++i)
    draws.push_back(y.get(i).toInt());
  return draws;
}

/// Each count must lie within five standard deviations, and so be 0 where the weight is.
void checkFrequencies(const std::vector<int64_t> &draws, const std::vector<double> &weights) {
  const double total = std::reduce(weights.begin(), weights.end());
  const auto count = static_cast<double>(draws.size());
  CHECK(std::ranges::min(draws) >= 0);
  CHECK(std::ranges::max(draws) < std::ssize(weights));
  for (int64_t category = 0; category < std::ssize(weights); ++category) {
    INFO("category " << category);
    const double p = weights[category] / total;
    CHECK(std::abs(static_cast<double>(std::ranges::count(draws, category)) - count * p) <=
          5 * std::sqrt(count * p * (1 - p)));
  }
}

TEST_CASE("multinomial draws each category as often as its weight says") {
  for (std::string type : {"f32", "bf16", "f16", "f64"}) {
    const Texts weights{type + "[6] 0 1 8 0 3 0.25"};
    for (const char *formula :
         {"multinomial(expand(a, [8000, 6]), 1)", "multinomial(a, 8000, true)",
          "multinomial(expand(a, [80, 6]), 100, true)"}) {
      INFO(type << ": " << formula);
      checkFrequencies(drawn(weights, formula), {0, 1, 8, 0, 3, 0.25});
    }
  }
  for (const char *weights : {"f32[3] 3e38 1e38 3e38", "f32[3] 3e-42 1e-42 3e-42"})
    for (const char *formula :
         {"multinomial(expand(a, [4000, 3]), 1)", "multinomial(a, 4000, true)"})
      checkFrequencies(drawn({weights}, formula), {3, 1, 3});
}

TEST_CASE("Without replacement, each draw is from the categories that are left") {
  const std::vector<double> weights{1, 2, 5};
  std::vector<double> ofPairs;
  for (size_t first = 0; first < 3; ++first)
    for (size_t second = 0; second < 3; ++second)
      ofPairs.push_back(first == second ? 0
                                        : weights[first] * weights[second] / (8 - weights[first]));
  checkFrequencies(drawn({"f32[3] 1 2 5"}, "d = multinomial(expand(a, [8000, 3]), 2)\n"
                                           "y = d[:, 0] * 3 + d[:, 1]"),
                   ofPairs);

  for (int count : {20, 100, 300}) {
    std::vector<int64_t> draws =
        drawn({"f32[9000] 0 1 2"}, fmt::format("multinomial(a, {})", count));
    CHECK(std::ssize(std::set(draws.begin(), draws.end())) == count);
    CHECK(std::ranges::none_of(draws, [](int64_t draw) { return draw % 3 == 0; }));
  }
}

TEST_CASE("multinomial takes symbolic sizes") {
  for (const char *call : {"multinomial(x * x, 1)", "multinomial(x * x, S, true)"})
    for (auto [rows, length] : {std::pair(0, 3), {2, 1}, {3, 700}})
      runChecked(fmt::format("input x: f32[M, N]\ninput s: f32[S]\ny = {}\noutput y", call),
                 {{"M", rows}, {"N", length}, {"S", 5}});
}

TEST_CASE("multinomial refuses what PyTorch refuses") {
  checkRefusal({"i64[2] 1"}, "multinomial(a, 1)", "float");
  checkRefusal({"f32[1, 1, 2] 1"}, "multinomial(a, 1)", "a rank of at most 2");
  checkRefusal({"f32[2, 0] 1"}, "multinomial(a, 1, true)", "from 1 to 2^24 categories");
  checkRefusal({"f32[2] 1"}, "multinomial(a, 0)", "at least one sample");
  checkRefusal({"f32[2] 1"}, "multinomial(a, 3)", "at most 2 samples without replacement");
  for (const char *formula :
       {"multinomial(a, 1)", "multinomial(a, 2)", "multinomial(a, 2, true)"}) {
    for (std::string bad : {"-1", "nan", "inf"})
      checkRefusal({"f32[2, 2] 1 1 1 " + bad}, formula, "infinite, NaN or negative");
    checkRefusal({"f32[2, 2] 1 1 0 -0"}, formula, "a positive weight in each row");
  }
}

TEST_CASE("The sample of top-k and top-p takes two launches") {
  RunOptions options;
  options.inputs.scalars = {{"temperature", "0.8"}, {"top_k", "40"}, {"top_p", "0.9"}};
  const std::string text = readFile(FUSEC_SOURCE_DIR "/samples/text/sampling.fuse");
  CHECK(runChecked(text, {{"B", 2}}, options).launches == 2);
}

TEST_CASE("Top-p draws from the smallest set of best tokens that reaches p") {
  // At the temperature 2 the probabilities are 0.1, 0.4, 0.05, 0.3 and 0.15.
  const std::string logits = "x = expand(2 * log(a), [4000, 5])\n";
  const std::string draw = "\nkept = masked_fill(p, cumsum(p, -1) - p > 0.75, 0)\n"
                           "y = gather(i, -1, multinomial(kept, 1))";
  for (const std::string &formula : {
           "p, i = sort(softmax(x / 2, -1), -1, true)" + draw,
           "v, i = topk(x, 5)\np = softmax(v / 2, -1)" + draw,
           std::string("v, i = sort(x / 2)\ndrops = cumsum(softmax(v, -1), -1) <= 0.25\n"
                       "left = masked_fill(x / 2, scatter(drops, 1, i, drops), -inf)\n"
                       "y = multinomial(softmax(left, -1), 1)"),
       }) {
    INFO(formula);
    checkFrequencies(drawn({"f32[5] 0.1 0.4 0.05 0.3 0.15"}, logits + formula),
                     {0, 0.4, 0, 0.3, 0.15});
  }
}

} // namespace
} // namespace fusec
