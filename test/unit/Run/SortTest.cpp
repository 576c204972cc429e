// Sorts of every length and layout, alone and among other ops, against the interpreter.
#include "Checked.h"

#include <fmt/format.h>

namespace fusec {
namespace {

/// Half of the floats become NaN, and the random integers are full of ties.
std::string sorting(std::string_view type, std::string_view shape, int axis) {
  return fmt::format("input x: {}[{}]\nv, i = sort({}, {})\noutput v, i", type, shape,
                     type[0] == 'f' ? "where(x < 0, nan, x)" : "x - 50", axis);
}

TEST_CASE("Rows that a block holds are sorted in one launch") {
  struct Case {
    const char *type, *shape;
    int axis;
  };
  for (auto [type, shape, axis] : std::vector<Case>{{"f32", "300, 2", 1},
                                                    {"f16", "130, 16", 1},
                                                    {"i32", "70, 33", 1},
                                                    {"f64", "3, 1000", 1},
                                                    {"i64", "2, 5000", 1},
                                                    {"f32", "8192", 0},
                                                    {"f32", "33, 70", 0},
                                                    {"i16", "100, 2", 0},
                                                    {"i64", "2, 1000, 9", 1}}) {
    INFO(type << shape);
    CHECK(runChecked(sorting(type, shape, axis)).launches == 1);
  }
}

TEST_CASE("Long rows are merged in passes") {
  // The keys, the runs, two launches for each pass, and the results.
  CHECK(runChecked(sorting("f32", "2, 20000", 1)).launches == 3 + 2 * 2);
  CHECK(runChecked(sorting("i64", "20000", 0)).launches == 3 + 2 * 3);
  CHECK(runChecked(sorting("i32", "15360", 0)).launches == 3 + 2 * 1);
  CHECK(runChecked(sorting("f64", "5000, 3", 0)).launches == 3 + 2 * 1);
  CHECK(runChecked(sorting("i32", "3000, 5", 0)).launches == 3);
}

TEST_CASE("Sorts take symbolic sizes") {
  for (auto [rows, length] : {std::pair(3, 0), {0, 5}, {3, 1}, {5, 33}, {2, 1000}, {2, 7681}})
    runChecked(sorting("f32", "M, N", 1), {{"M", rows}, {"N", length}});
  for (auto [length, columns] : {std::pair(2, 40), {5000, 2}})
    runChecked(sorting("i64", "M, N", 0), {{"M", length}, {"N", columns}});
}

TEST_CASE("Sorts share a kernel with scans, reductions and other sorts") {
  for (std::string_view body : {
           "y = argsort(argsort(x))",
           "y = argsort(cumsum(x - 50, 1))",
           "v, _ = sort(x, 1, true)\ny = cumsum(v, 1) * 2 < sum(v, [1], true)",
           "v, i = sort(x % (amax(x, [1], true) // 2 + 1))\ny = sum(v * i, [1])",
           "y = argsort(x) + argsort(x % 7)",
       }) {
    auto graph = [&](int length) {
      return fmt::format("input x: i32[2, {}]\n{}\noutput y", length, body);
    };
    INFO(body);
    CHECK(runChecked(graph(200)).launches == 1);
    runChecked(graph(9000));
  }
}

TEST_CASE("Results beside a sort are written even when its rows are empty") {
  runChecked("input x: i32[4, N]\ninput s: i32[4, 1]\ny = argsort(x * s)\nz = s + 1\n"
             "t = sum(x, [1])\noutput y, z, t",
             {{"N", 0}});
}

TEST_CASE("Order statistics and sorts in place are right at any length") {
  for (int length : {100, 9000})
    for (std::string_view body :
         {"y, _ = median(x, 1)", "y, _ = topk(x, 50)", "v, _ = sort(x)\ncopy_(x, v)\ny = x[0] + 1"})
      runChecked(fmt::format("input x: f32[2, {}]\n{}\noutput y", length, body));
}

std::string topOf(std::string_view input, std::string_view keys, std::string_view arguments) {
  return fmt::format("input x: {}\nv, i = topk({}, {})\noutput v, i", input, keys, arguments);
}

TEST_CASE("A top-k of a vocabulary takes at most two launches") {
  struct Case {
    const char *input, *arguments;
  };
  for (auto [input, arguments] : std::vector<Case>{{"f32[1, 32000]", "50"},
                                                   {"bf16[2, 50257]", "256"},
                                                   {"f16[3, 9001]", "9, 1, false"},
                                                   {"f32[300000]", "65"},
                                                   {"bf16[1, 70000]", "8"},
                                                   {"i32[2, 3, 4100]", "200"},
                                                   {"f32[5000, 3]", "33, 0"}}) {
    INFO(input << ", " << arguments);
    CHECK(runChecked(topOf(input, "x", arguments)).launches <= 2);
  }
}

TEST_CASE("A top-k is right however its best elements lie") {
  for (std::string_view keys : {
           "x * 0",                                // All tie, with both zeros.
           "where(x < 0, nan, x)",                 // More NaNs than places.
           "where(x > 3, x, -inf)",                // Fewer numbers than places.
           "x * 0 + arange(40000)",                // The best are neighbours.
           "x * 0 - arange(40000)",                //
           "x + (arange(40000) % 16384 < 32) * 9", // One thread has the best groups,
           "x + (arange(40000) % 32 < 2) * 9",     // or the best keys.
           "round(x) + (arange(40000) // 32 % 512 < 99) * 9",
       })
    for (std::string_view k : {"50", "256"})
      runChecked(topOf("f32[1, 40000]", keys, k));
}

TEST_CASE("A top-k takes symbolic sizes") {
  for (auto [rows, length] : {std::pair(0, 70), {3, 50}, {2, 999}, {1, 4096}, {2, 20001}}) {
    const SymbolValues sizes{{"M", rows}, {"N", length}};
    CHECK(runChecked(topOf("f16[M, N]", "x", "50"), sizes).launches <= 2);
    // With a short hint it is a reduction, which long rows split across blocks.
    runChecked("symbol N with hint=100, min=8\n" + topOf("f32[M, N]", "x", "2"), sizes);
  }
  for (int k : {0, 1, 256})
    CHECK(runChecked("symbol K with max=256\n" + topOf("f32[2, 9000]", "x", "K"), {{"K", k}})
              .launches <= 2);
  for (int length : {0, 7, 5000})
    runChecked("input x: f32[2, N]\nv, i = sort(x)\ny = v[:, :40]\nj = i[:, :40]\noutput y, j",
               {{"N", length}});
}

TEST_CASE("Work on each row's top-k joins its second launch") {
  auto launches = [](std::string_view body) {
    return runChecked(fmt::format("input x: f32[M, 9000]\ninput z: f32[M, 50]\n"
                                  "v, i = topk(x * 1.25, 50)\n{}\noutput y, i",
                                  body),
                      {{"M", 3}})
        .launches;
  };
  CHECK(launches("y = softmax(v, -1)") == 2);
  CHECK(launches("y = gather(i, 1, argmax(cumsum(v * z, 1), 1, true))") == 2);
  CHECK(launches("y = gather(v, 1, argsort(v * z))") == 2);
  // These need other blocks' results, or overwrite what other blocks may be reading.
  CHECK(launches("y = flip(v, [0]) + 1") > 2);
  CHECK(launches("y = softmax(v, 0)") > 2);
  CHECK(launches("y = v + 1\nx[:, :50] += flip(z, [0]) * i") > 2);
}

} // namespace
} // namespace fusec
