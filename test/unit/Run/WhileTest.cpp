// while_loop, in the interpreter and on each device.
#include "Checked.h"
#include "Devices.h"
#include "fusec/Driver/Compile.h"

#include <set>

namespace fusec {
namespace {

const std::string library = R"(subgraph below(i, x, n)
  goes = i < n
  return goes
subgraph doubled(i, x, n)
  j = i + 1
  y = x * 2
  return j, y
subgraph rolled(i, x, n)
  j = i + 1
  y = roll(x, [1]) + sum(x)
  return j, y
subgraph doubled_again(i, x, n)
  _, y = while_loop(below, doubled, [i * 0, x], [i])
  j = i + 1
  return j, y
subgraph marked(i, x, n)
  j = i + 1
  y = index_fill(x, 0, reshape(i, [1]), 9)
  return j, y
subgraph drawn(i, x, n)
  j = i + 1
  y = index_copy(x, 0, reshape(i, [1]), rand([1]))
  return j, y
subgraph unequal(p, q)
  goes = q != 0
  return goes
subgraph euclid(p, q)
  r = p % q
  return q, r
subgraph forever(x)
  goes = x == x
  return goes
subgraph same(x)
  return x
subgraph spin(x)
  y = while_loop(forever, same, [x])
  return y
)";

std::string counted(const std::string &body) {
  return library + "_, y = while_loop(below, " + body + ", [b * 0, a], [b])";
}

TEST_CASE("A loop runs as often as its data says", "[devices]") {
  const std::vector<Row> rows{
      {{"f32[2] 1 2", "i64[] 3"}, counted("doubled"), "f32[2] 8 16"},
      {{"f32[2] 1 2", "i64[] 0"}, counted("doubled"), "f32[2] 1 2"},
      {{"f32[0] 1", "i64[] 2"}, counted("doubled"), "f32[0] 1"},
      {{"c64[1] 1 -2", "i64[] 2"}, counted("doubled"), "c64[1] 4 -8"},
      {{"i32[3] 1 0 0", "i64[] 2"}, counted("rolled"), "i32[3] 5 5 6"},
      {{"bf16[1] 1", "i64[] 4"}, counted("doubled_again"), "bf16[1] 64"},
      {{"f32[3] 0", "i64[] 2"}, counted("marked"), "f32[3] 9 9 0"},
      {{"i64[] 1071", "i64[] 462"},
       library + "y, _ = while_loop(unequal, euclid, [a, b])",
       "i64[] 21"},
      {{"f32[2] 1 2", "i64[] 1"},
       library +
           "c = a * 1\na += 5\n_, z = while_loop(below, doubled, [b * 0, c], [b])\ny = z + a + c",
       "f32[2] 9 13"},
      {{"f32[] 1", "i64[] 1"}, library + "y = cond(b > 2, spin, same, [a])", "f32[] 1"},
  };
  checkRows(rows);
  checkOnEachDevice(rows);
}

TEST_CASE("Each round draws afresh") {
  const Tensor y =
      runFormula({.check = true}, {"f32[6] 0", "i64[] 6"}, counted("drawn")).outputs.at("y");
  std::set<uint64_t> distinct;
  for (int64_t i = 0; i < y.count(); ++i)
    distinct.insert(y.get(i).bits);
  CHECK(distinct.size() == 6);
}

TEST_CASE("Every variant of a loop's kernels is right") {
  const std::string graph = library + R"(input x: i32[M, 300]
    _, y = while_loop(below, rolled, [zeros([], dtype=i64), x], [3])
    output y)";
  for (int rows : {0, 1, 37})
    runChecked(graph, {{"M", rows}});
}

TEST_CASE("A bad loop is refused") {
  for (auto [call, reason] : {
           std::pair("_, y = while_loop(below, marked, [b * 0, a], [b])", "out of range"),
           {"y = while_loop(same, same, [a])", "to return one bool"},
           {"y = while_loop(forever, forever, [b])", "expected result 0 of 'body_fn'"},
           {"y = fusec.carried(a)", "used outside it"},
       })
    checkRefusal({"f32[2] 1", "i64[] 1000000000"}, library + call, reason);
}

} // namespace
} // namespace fusec
