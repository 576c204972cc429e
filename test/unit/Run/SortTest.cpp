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

} // namespace
} // namespace fusec
