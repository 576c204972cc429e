// Each template and form of vectors is reached and is right, and the workspace is well planned.
#include "Catch.h"
#include "Formulas.h"
#include "fusec/Driver/Compile.h"
#include "fusec/Run/Run.h"

#include <fmt/ranges.h>

#include <algorithm>

using namespace fusec;

namespace {

/// `y = formula` of the input `x`, after any other statements.
SourceFile graphOf(const std::string &input, const std::string &formula) {
  return {"test.fuse",
          fmt::format("input x: {}\n{}{}\noutput y\n", input,
                      formula.find(" = ") == std::string::npos ? "y = " : "", formula)};
}

struct Case {
  std::string input, formula;
  SymbolValues sizes;
  Texts labels; ///< Parts of those that must run; `*` stands for any text.
  int sm = 90;
};

bool matches(std::string_view label, std::string_view pattern) {
  size_t star = pattern.find('*');
  size_t at = label.find(pattern.substr(0, star));
  return at != std::string_view::npos &&
         (star == std::string_view::npos ||
          matches(label.substr(at + star), pattern.substr(star + 1)));
}

void checkCases(const std::vector<Case> &cases) {
  for (const Case &test : cases) {
    INFO(test.input << ": " << test.formula << " on sm_" << test.sm);
    RunOptions options{.allVariants = true, .mostForcedThreads = 40000};
    options.flags.targets = {{test.sm}};
    options.inputs.sizes = test.sizes;
    RunReport report;
    CHECK_NOTHROW(report = runGraph(graphOf(test.input, test.formula), options));
    INFO(fmt::format("{}", fmt::join(report.variants, "\n")));
    for (const std::string &pattern : test.labels) {
      INFO("wanted: " << pattern);
      CHECK(std::ranges::any_of(report.variants,
                                [&](const std::string &label) { return matches(label, pattern); }));
    }
  }
}

Plan planOf(const std::string &input, const std::string &formula) {
  return compile(graphOf(input, formula), {}, Stage::Plan).targets[0].module.entries[0];
}

int64_t workspaceOf(const Plan &plan, int64_t rows, int64_t length) {
  return evaluate(plan.workspaceBytes, {{"M", rows}, {"N", length}, {smCountName, 132}});
}

const std::string rowsAndColumns = "y = x * sum(x, [1], true)\nz = sum(x, [0])\noutput z";

} // namespace

TEST_CASE("A large operand that lies across the rows is transposed first", "[schedules]") {
  const std::string sizes = "symbol M with hint=1024\nsymbol N with hint=1024\n";
  for (const char *formula : {"softmax(x + t(w), 1)", "cumsum(x + t(w), 1)"}) {
    const SourceFile graph{"test.fuse", sizes + "input x: f32[M, N]\ninput w: f32[N, M]\ny = " +
                                            formula + "\noutput y\n"};
    INFO(formula);
    for (const SymbolValues &values : {SymbolValues{{"M", 36}, {"N", 40}}, {{"M", 5}, {"N", 3}}}) {
      RunOptions options{.check = true};
      options.inputs.sizes = values;
      CHECK(matches(runGraph(graph, options).variants.at(0), "transposing"));
    }
  }
}

TEST_CASE("Pointwise templates", "[schedules]") {
  checkCases({
      {"bf16[N]", "x + 1", {{"N", 2053}}, {"pointwise, vectors of 8", "pointwise, any alignment"}},
      {"f32[M, N]", "x + x[0]", {{"M", 5}, {"N", 12}}, {"pointwise, vectors of 4"}},
      {"f32[M, N]", "x + x[0]", {{"M", 5}, {"N", 13}}, {"vectors of 4 across rows"}},
      {"f32[M, 3]", "x / sum(x * x + 1, [1], true)", {{"M", 1023}}, {"pointwise, vectors of 4"}},
      {"f32[M, N]", "t(x) + 1", {{"M", 36}, {"N", 132}}, {"transposing, aligned tiles of 4 by 4"}},
      {"u8[M, 19]", "t(x) + 1", {{"M", 35}}, {"transposing, any alignment"}},
      {"f32[M]",
       "input w: i16[N]\nz = w * 2\ny = x + 1\noutput z",
       {{"M", 1030}, {"N", 3000}},
       {"2 nests packed*vectors", "2 nests packed*any alignment"}},
  });
}

TEST_CASE("Odd rows are transposed in shared memory", "[schedules]") {
  const Texts shared{"transposing in shared memory"};
  checkCases({
      {"u8[M, N]", "t(x) + 1", {{"M", 131}, {"N", 35}}, shared},
      {"f64[M, N]", "t(x) + 1", {{"M", 1}, {"N", 33}}, shared},
      {"f16[B, 197, 40]", "permute(x, [0, 2, 1]) * 2", {{"B", 3}}, shared},
      {"f32[133, 45]",
       "input w: i16[133, 45]\ninput v: i16[45, 133]\ny = t(x * w) + v",
       {},
       shared},
      {"f32[133, 45]", "constant_pad_nd(t(x), [3, 1, 0, 2], 7)", {}, shared},
      {"f32[133, 45]", "input v: f32[45, 133]\nz = add_(v, t(x))\ny = z * 2", {}, shared},
      {"f64[133, 45]", "input w: f64[133, 45]\ny = t(x * w)", {}, {"transposing, aligned tiles"}},
  });
}

TEST_CASE("Row templates", "[schedules]") {
  checkCases({
      {"f32[3, 1024]", "softmax(x, 1)", {}, {"few rows*in registers, vectors of 4"}},
      {"bf16[M, N]",
       "softmax(x, 1)",
       {{"M", 3}, {"N", 264}},
       {"rows of up to*in registers, vectors of 8", "in registers, peeled vectors of 8",
        "held in shared memory, vectors of 8", "held in shared memory by clusters of 2",
        "held in shared memory by clusters*peeled", "split across blocks", "streamed, vectors of 8",
        "streamed, peeled vectors", "streamed, any alignment"}},
      {"f32[M, 37]", "layer_norm(x, [37])", {{"M", 70}}, {"in registers, scalar"}},
      {"bf16[M, N]",
       "input w: bf16[N]\ninput b: f32[N]\ny = layer_norm(x, [N], w) + b",
       {{"M", 9}, {"N", 301}},
       {"in registers, peeled vectors", "streamed, peeled vectors"}},
      {"u8[70, 1024]",
       "input v: bf16[2048]\nw = reshape(stack([x & 15, x >> 4], 2), [70, 2048])\n"
       "y = mv(_to_copy(w, dtype=bf16) - 8, v)",
       {},
       {"4 rows to a thread"}},
      {"bf16[1, 1024]",
       "input w: bf16[70, 1024]\ny = linear(rms_norm(x, [1024]), w)",
       {},
       {"4 rows share a reduction"}},
      {"f32[1, 16]",
       "input w: f32[9, 16]\ny = linear(softmax(x, 1), w)",
       {},
       {"rows share a reduction"}},
      {"f16[1, 520]",
       "input w: f16[2, 33, 520]\nh = layer_norm(x, [520])\n"
       "y = silu(linear(h, w[0])) * linear(h, w[1])",
       {},
       {"rows share a reduction"}},
      {"f32[2, 20001]", "layer_norm(x, [20001])", {}, {"held in shared memory*peeled"}, 80},
      {"f16[2, 20000]", "softmax(x, 1)", {}, {"held in shared memory, vectors of 8"}, 75},
      {"f32[2, N]",
       "argmax(x, 1)",
       {{"N", 20003}},
       {"streamed by clusters", "split across blocks", "partial results, peeled vectors",
        "partial results, any alignment"}},
      {"f32[2, N]", "y, _ = topk(x, 1)", {{"N", 20000}}, {"partial results, vectors of 4"}},
      {"f32[2, N]", "y, _ = topk(x, 4)", {{"N", 20000}}, {"partial sort"}},
      {"f32[M, N]", "x - var(x, [1], keepdim=true)", {{"M", 2}, {"N", 17000}}, {"split across"}},
  });
}

TEST_CASE("Short odd rows are staged in shared memory", "[schedules]") {
  const Texts staged{"in registers, staged"};
  checkCases({
      {"bf16[M, 41]", "softmax(x, 1)", {{"M", 131}}, staged},
      {"f16[M, 3, 197]", "input w: f16[3, 1]\ny = softmax(x * w, 2)", {{"M", 7}}, staged},
      {"f32[M, 77]", "_to_copy(softmax(x, 1), dtype=f16)", {{"M", 33}}, staged},
      {"i16[M, 255]", "sum(x, [1])", {{"M", 9}}, staged},
      {"u8[M, 255]", "x == amax(x, [1], true)", {{"M", 19}}, staged},
      {"i16[M, 35]", "cumsum(x, 1, dtype=i16)", {{"M", 70}}, staged},
      {"f16[M, 50]", "softmax(x[:, 1:], 1)", {{"M", 70}}, staged},
      {"f16[M, 45]", "z = copy_(x, softmax(x, 1))\ny = sum(z, [1])", {{"M", 70}}, staged},
      {"f32[M, 10]", "log_softmax(x, 1)", {{"M", 301}}, staged},
      {"i32[M, 31]", "cumsum(x, 1, dtype=i32)", {{"M", 70}}, staged},
      {"bf16[M, 12]", "layer_norm(x, [12])", {{"M", 301}}, staged},
      {"f32[M, 13]", rowsAndColumns, {{"M", 1100}}, {"persistent rows*staged"}},
      {"f16[M, 41]", "softmax(x, 1)", {{"M", 70}}, {"in registers, scalar"}, 75},
      {"bf16[M, 77]", rowsAndColumns, {{"M", 1100}}, {"persistent rows*staged"}},
      {"bf16[M, 78]",
       "v = x[:, 1:]\ny = v * sum(v, [1], true)\nz = sum(v, [0])\noutput z",
       {{"M", 1100}},
       {"persistent rows*staged"}},
      {"i8[M, 501]", rowsAndColumns, {{"M", 150}}, {"persistent rows*staged"}},
      {"bf16[M, 77]", rowsAndColumns, {{"M", 70}}, {"persistent rows*scalar"}, 75},
  });
}

TEST_CASE("A class of row lengths takes its shortest and its longest", "[schedules]") {
  for (const auto &[shortest, longest] : {std::pair{1, 32}, {33, 40}, {41, 48}, {129, 192}}) {
    const Texts label{fmt::format("rows of up to {} in registers, staged", longest)};
    for (int length : {shortest, longest})
      checkCases({{"f16[M, N]", "amin(abs(x) + 1, [1])", {{"M", 67}, {"N", length}}, label}});
  }
}

TEST_CASE("Column templates", "[schedules]") {
  checkCases({
      {"f32[M, N]",
       "sum(x, [0])",
       {{"M", 300}, {"N", 40}},
       {"a thread for each column, vectors of 4", "a thread for each column, scalar",
        "split across blocks", "streamed, vectors of 4", "streamed, any alignment"}},
      {"f16[M, 72]", "softmax(x, 0)", {{"M", 200}}, {"partial results, vectors of 8"}},
      {"f32[2, 600, 4, 16]", "x - mean(x, [1, 3], true)", {}, {"shared memory*runs of 4-vectors"}},
      {"f32[2, 600, 4, 16]",
       "mean(x, [1, 3])",
       {},
       {"split across blocks", "partial results, vectors of 4"}},
      {"f32[M, N]",
       "y = t(x) + 1\nz = amax(x)\noutput z",
       {{"M", 136}, {"N", 72}},
       {"transposing, aligned"}},
  });
}

TEST_CASE("Scan templates", "[schedules]") {
  checkCases({
      {"i64[2, N]",
       "cumsum(x, 1)",
       {{"N", 9000}},
       {"scanned in chunks, vectors of 2", "scanned in chunks, the last apart",
        "streamed, vectors of 2"}},
      {"i32[3, N]", "cumsum(x, 1, dtype=i32)", {{"N", 8192}}, {"the last apart"}},
      {"f32[N]", "_, y = cummax(x, 0)", {{"N", 4099}}, {"the last apart"}},
      {"i32[2, 6001]", "cumsum(x, 1, dtype=i32)", {}, {"in registers, scalar"}},
      {"f32[2, 2900]", "_, y = cummax(x, 1)", {}, {"in registers"}},
      {"f32[5, 100]", "_, y = cummax(x, 1)", {}, {"in registers"}},
      {"i64[M, 12]",
       "cumsum(x, 0)",
       {{"M", 1100}},
       {"scanned in chunks, whole", "streamed, any alignment"}},
      {"i64[M, 12]", "cumsum(x, 0)", {{"M", 500}}, {"a thread for each column"}},
  });
}

TEST_CASE("Short columns share few threads", "[schedules]") {
  checkCases({
      {"f32[B, 21, 132]", "softmax(x, 1)", {{"B", 3}}, {"columns*in registers, 2"}},
      {"bf16[B, 100, 24]", "softmax(x, 1)", {{"B", 5}}, {"columns*in registers, 4"}},
      {"f16[40, N]",
       "x - var(x, [0], keepdim=true)",
       {{"N", 304}},
       {"columns*in registers, 4", "columns*in registers, 1"}},
      {"i32[50, 37]", "cumsum(x - amax(x, [0], true), 0)", {}, {"columns*in registers"}},
      {"f32[M, 36]",
       "symbol M with hint=20\ny = softmax(x, 0)",
       {{"M", 11}},
       {"columns of up to 16", "columns of up to 64"}},
      {"f16[150, N]", "argmax(x, 0)", {{"N", 264}}, {"in wide tiles"}},
  });
}

TEST_CASE("Sums across very many short rows stay accurate", "[schedules]") {
  // Equal terms round the same way at each step, so a plain running sum drifts.
  for (int length : {9, 12}) {
    auto holdsOfSums = [&](const std::string &terms, int rows, const std::string &condition) {
      const std::string formula = fmt::format("w = x * sum(x, [1], true)\noutput w\n"
                                              "z = sum({}, [0])\noutput z\ny = all({})",
                                              terms, condition);
      RunOptions options;
      options.inputs.sizes = {{"M", rows}};
      const RunReport report =
          runGraph(graphOf(fmt::format("f32[M, {}]", length), formula), options);
      CHECK(matches(report.variants.at(0), "persistent rows"));
      return spell(report.outputs.at("y"));
    };
    // Within two units in the last place.
    CHECK(holdsOfSums("clamp(x, 0.7, 0.7)", 65536, "abs(z - 0.7 * 65536) < 0.008") ==
          "bool[] true");
    CHECK(holdsOfSums("exp(x * 100)", 1100, "isinf(z)") == "bool[] true");
  }
}

TEST_CASE("Rows with reductions on the side", "[schedules]") {
  checkCases({
      {"f32[M, 256]", rowsAndColumns, {{"M", 75}}, {"persistent*vectors", "rows, then columns"}},
      {"f32[M, 101]", rowsAndColumns, {{"M", 40}}, {"persistent rows*scalar"}},
      {"f32[M, 2049]", rowsAndColumns, {{"M", 70}}, {"persistent rows*peeled"}},
      {"bf16[M, 601]", rowsAndColumns, {{"M", 40}}, {"persistent rows*peeled"}},
      {"bf16[M, 12288]", rowsAndColumns, {{"M", 9}}, {"persistent rows of up to 12288"}},
      {"bf16[M, 5121]", rowsAndColumns, {{"M", 40}}, {"persistent rows*peeled"}},
      {"bf16[M, 28673]", rowsAndColumns, {{"M", 19}}, {"persistent rows*peeled"}},
      {"bf16[M, 65535]", rowsAndColumns, {{"M", 10}}, {"persistent rows*peeled"}},
      {"f32[M, 12000]", rowsAndColumns, {{"M", 9}}, {"persistent rows of up to 12000"}},
      {"f32[M, 16384]", rowsAndColumns, {{"M", 3}}, {"persistent rows of up to 16384"}},
  });
}

TEST_CASE("Resident clusters do not launch early", "[schedules]") {
  const Plan plan = planOf("bf16[M, 32768]", rowsAndColumns);
  CHECK(plan.kernels[0].clusterSize == 8);
  for (const Kernel &kernel : plan.kernels)
    CHECK(kernel.launchesEarly == (kernel.clusterSize == 1));
}

TEST_CASE("Rows too long for any GPU's memory get no variants of their own", "[schedules]") {
  auto offers = [](const std::string &input, const char *label) {
    return toString(planOf(input, "softmax(x, -1)")).find(label) != std::string::npos;
  };
  CHECK(offers("f32[M, N]", "clusters of 16"));
  CHECK(offers("f32[M, 64, N, N]", "clusters of 2"));
  CHECK_FALSE(offers("f32[M, 64, N, N]", "clusters of 16"));
}

TEST_CASE("Temporaries that are never alive together share the workspace", "[schedules]") {
  std::string chain = "v0 = x + 1\n";
  for (int i = 0; i < 8; ++i)
    chain += fmt::format("v{} = cumsum(v{}, {})\n", i + 1, i, i % 2);
  const Plan plan = planOf("i64[64, 64]", chain + "y = v8 + 1");
  CHECK(plan.steps.size() == 8);
  CHECK(workspaceOf(plan, 0, 0) == 2 * 64 * 64 * 8);
  CHECK(workspaceOf(planOf("f32[M, 768]", "softmax(x, 1)"), 1 << 20, 0) == 0);
}

TEST_CASE("The workspace never shrinks as a symbol grows", "[schedules]") {
  const std::vector<int64_t> sizes{0,    1,    2,    3,    31,   32,    33,      255,    512,
                                   1023, 2048, 2049, 8192, 8193, 70000, 1 << 20, 1 << 24};
  for (const std::string &formula :
       Texts{"sum(x, [0])", "cumsum(x, 1)", rowsAndColumns, "y, _ = sort(x)",
             "sum(cumsum(x[:, N // 2:], 0)[M % 7:], [1])"}) {
    INFO(formula);
    const Plan plan = planOf("f32[M, N]", formula);
    CHECK(workspaceOf(plan, sizes.back(), sizes.back()) > 0);
    int falls = 0;
    for (int64_t other : sizes) {
      for (size_t i = 1; i < sizes.size(); ++i) {
        falls += workspaceOf(plan, sizes[i], other) < workspaceOf(plan, sizes[i - 1], other);
        falls += workspaceOf(plan, other, sizes[i]) < workspaceOf(plan, other, sizes[i - 1]);
      }
    }
    CHECK(falls == 0);
  }
}
