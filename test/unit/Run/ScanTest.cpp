// scan and the recurrent networks, which are counted loops in the plan.
#include "Checked.h"
#include "Devices.h"
#include "fusec/Driver/Compile.h"

#include <set>

namespace fusec {
namespace {

const std::string library = R"(subgraph added(total, x)
  next = total + x
  return next, next
subgraph swapped(p, q, x)
  r = p + q * x
  return q, r, p
subgraph rolled(state, x)
  next = roll(state, [1]) + sum(state) * x
  return next
subgraph doubled(x, factor)
  y = x * factor
  return y
subgraph nested(total, row)
  next, partial = scan(added, [total], [row])
  return next, partial
subgraph looked_up(i, table)
  y = index_select(table, 0, reshape(i, [1]))
  return y
subgraph drawn(x)
  y = rand_like(x)
  return y
subgraph small(x)
  goes = x < 10
  return goes
subgraph twice(x)
  y = x * 2
  return y
subgraph grown(x)
  y = while_loop(small, twice, [x])
  return y
subgraph summed(x, xs)
  y, _ = scan(added, [x], [xs])
  return y
subgraph below(x, xs)
  goes = x < 10
  return goes
)";

TEST_CASE("A scan carries its state and stacks its yields", "[devices]") {
  const auto row = [](Texts inputs, const std::string &formula, std::string expected) {
    return Row{std::move(inputs), library + formula, std::move(expected)};
  };
  const Texts three{"f32[] 10", "f32[3] 1 2 3"};
  const std::vector<Row> rows{
      row(three, "_, y = scan(added, [a], [b])", "f32[3] 11 13 16"),
      row(three, "y, _ = scan(added, [a], [b])", "f32[] 16"),
      row(three, "y, _ = scan(added, [a], [b[1:]])", "f32[] 15"),
      row(three, "_, y = scan(added, [a], [b], reverse=true)", "f32[3] 16 15 13"),
      row(three, "_, _, y = scan(swapped, [a, a + 1], [b])", "f32[3] 10 11 21"),
      row(three, "y = scan(doubled, [], [b], [a])", "f32[3] 10 20 30"),
      row(three, "y = scan(grown, [], [b])", "f32[3] 16 16 12"),
      row(three, "y = while_loop(below, summed, [a * 0], [b])", "f32[] 12"),
      row(three, "c = b * 1\nb += 5\n_, z = scan(added, [a], [c])\ny = z + b", "f32[3] 17 20 24"),
      row({"f32[2] 7 8", "f32[0, 2] 0"}, "y, _ = scan(added, [a], [b])", "f32[2] 7 8"),
      row({"f32[0] 0", "f32[2, 0] 0"}, "_, y = scan(added, [a], [b])", "f32[2, 0] 0"),
      row({"c64[] 1 1", "c64[2] 1 2 3 4"}, "_, y = scan(added, [a], [b])", "c64[2] 2 3 5 7"),
      row({"i32[3] 1 0 0", "i32[2] 1 1"}, "y = scan(rolled, [a], [b])", "i32[3] 5 5 6"),
      row({"i8[] 0", "i8[2, 3] 1 2 3 4 5 6"}, "_, y = scan(nested, [a], [b])",
          "i8[2, 3] 1 3 6 10 15 21"),
      row({"i8[] 0", "i8[2, 3] 1 2 3 4 5 6"}, "_, y = scan(nested, [a], [transpose(b, 0, 1)])",
          "i8[3, 2] 1 5 7 12 15 21"),
  };
  checkRows(rows);
  checkOnEachDevice(rows);
}

TEST_CASE("Each round of a scan draws afresh") {
  const Tensor y = runFormula({.check = true}, {"f32[6] 0"}, library + "y = scan(drawn, [], [a])")
                       .outputs.at("y");
  std::set<uint64_t> distinct;
  for (int64_t i = 0; i < y.count(); ++i)
    distinct.insert(y.get(i).bits);
  CHECK(distinct.size() == 6);
}

TEST_CASE("A scan is right at any length, though its rows are not aligned") {
  const std::string graph = library + R"(input x: f16[T, N]
    input start: f16[N]
    last, y = scan(added, [start], [x])
    output last, y)";
  for (auto [length, width] : {std::pair(0, 8), {1, 64}, {4, 33}, {5, 12}})
    runChecked(graph, {{"T", length}, {"N", width}});
}

TEST_CASE("A bad scan is refused") {
  for (auto [call, reason] : {
           std::pair("y = scan(looked_up, [], [b], [a])", "out of range"),
           {"y = scan(twice, [a], [])", "at least one tensor"},
           {"_, y = scan(added, [b[0]], [a])", "expected result 0 of 'combine_fn'"},
           {"y = scan(doubled, [], [a, b])", "scan: expected"},
           {"y = fusec.item(a, 0)", "used outside it"},
       })
    checkRefusal({"f32[2] 1", "i64[3] 0 7 0"}, library + call, reason);
}

TEST_CASE("Scans that nest too deeply are refused") {
  std::string graph = "subgraph s0(x)\n  y = x + 1\n  return y\n";
  for (int depth = 1; depth <= 9; ++depth)
    graph += fmt::format("subgraph s{}(x)\n  y = scan(s{}, [], [unsqueeze(x, 0)])\n  return y\n",
                         depth, depth - 1);
  checkRefusal({"f32[1] 1"}, graph + "y = invoke_subgraph(s9, [a])", "at most 8 deep");
}

/// One layer, whose inputs are as wide as its state.
std::string network(const std::string &op, const std::string &type, int batch, int width) {
  const int gates = op == "lstm" ? 4 : op == "gru" ? 3 : 1;
  return fmt::format(R"(input x: {1}[T, {2}, {3}]
    input h: {1}[1, {2}, {3}]
    input w: {1}[{4}, {3}]
    input u: {1}[{4}, {3}]
    input b: {1}[{4}]
    y, last{5} = {0}(x, {6}, [w / 8, u / 8, b, b], true, 1, 0.0, false, false, false)
    output y, last)",
                     op, type, batch, width, gates * width, op == "lstm" ? ", _" : "",
                     op == "lstm" ? "[h, h]" : "h");
}

TEST_CASE("A step of a recurrent network is one launch") {
  for (const char *op : {"lstm", "gru", "rnn_tanh"})
    for (auto [type, batch] : {std::pair("f16", 24), {"bf16", 4}, {"f32", 1}}) {
      INFO(op << " " << type);
      const std::string graph = network(op, type, batch, 32);
      const int launches = runChecked(graph, {{"T", 2}}).launches;
      RunOptions longer;
      longer.inputs.sizes = {{"T", 3}};
      CHECK(runGraph({"test.fuse", graph}, longer).launches == launches + 1);
    }
}

TEST_CASE("So is a step of a small f32 network, which calls no library") {
  const std::string graph = network("lstm", "f32", 9, 128);
  RunOptions options;
  options.emulator.multiprocessors = 8;
  options.inputs.sizes = {{"T", 1}};
  const int launches = runGraph({"test.fuse", graph}, options).launches;
  options.inputs.sizes = {{"T", 2}};
  CHECK(runGraph({"test.fuse", graph}, options).launches == launches + 1);
}

TEST_CASE("Every variant of a step is right on CUDA cores, and with odd sizes") {
  RunOptions generated;
  generated.flags.options.libraries = Libraries::Never;
  runChecked(network("lstm", "f32", 20, 24), {{"T", 2}}, generated);
  runChecked(network("gru", "f64", 10, 12), {{"T", 2}}, generated);
  runChecked(network("gru", "f16", 11, 21), {{"T", 2}});
  runChecked(network("lstm", "f32", 11, 21), {{"T", 2}});
}

} // namespace
} // namespace fusec
