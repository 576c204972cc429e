// Branches, and loops, which are unrolled.
#include "Patterns.h"
#include "Records.h"

#include <algorithm>

namespace fusec::onnx {
namespace {

constexpr int64_t maxRounds = 4096;

Bindings branch(Site &node) {
  const auto run = [&](bool side) { return node.run(side ? "then_branch" : "else_branch", {}); };
  node.ignore({"then_branch", "else_branch"});
  if (const std::optional<Literal> known = scalarOf(node[0]))
    return run(known->bits != 0);
  const Vars results = node.emit.choose(node[0], [&](bool side) {
    Vars tensors;
    for (const Binding &result : run(side))
      tensors.push_back(tensorOf(result));
    return tensors;
  });
  return {results.begin(), results.end()};
}

/// The values that a loop carries, and those that each round adds to its other outputs.
struct Rounds {
  void add(Bindings results) {
    if (results.size() < carried.size())
      fail({}, "its body gives too few results");
    if (++count > maxRounds)
      fail({}, "it runs more than the {} rounds that can be unrolled", maxRounds);
    collected.resize(results.size() - carried.size());
    for (size_t i = 0; i < collected.size(); ++i)
      collected[i].push_back(tensorOf(results[carried.size() + i]));
    results.resize(carried.size());
    carried = std::move(results);
  }

  Bindings carried;
  std::vector<Vars> collected;
  int64_t count = 0;
};

Bindings loop(Site &node) {
  node.ignore({"body"});
  const int64_t most = node.optional(0) ? node.constant(0) : INT64_MAX;
  const Var given = node.optional(1);
  Rounds rounds{{given ? given : node.emit.full({}, true, DType::Bool)}};
  for (size_t i = 2; i < node.inputCount(); ++i)
    rounds.carried.push_back(node.binding(i));
  while (rounds.count < most) {
    const std::optional<Literal> goesOn = scalarOf(tensorOf(rounds.carried[0]));
    if (!goesOn)
      fail({}, "its count of rounds must be known at compile time");
    if (goesOn->bits == 0)
      break;
    Bindings arguments{node.emit.full({}, rounds.count, DType::I64)};
    arguments.insert(arguments.end(), rounds.carried.begin(), rounds.carried.end());
    rounds.add(node.run("body", arguments));
  }
  Bindings results(rounds.carried.begin() + 1, rounds.carried.end());
  for (const Vars &pieces : rounds.collected)
    results.emplace_back(call("stack", {pieces}));
  return results;
}

int64_t itemOrZero(const Integers &list, size_t i) { return i < list.size() ? list[i] : 0; }

Bindings scan(Site &node) {
  const int64_t scanned = node.integer("num_scan_inputs");
  if (node.opset < 9 || scanned < 1 || scanned > int64_t(node.inputCount()))
    fail({}, "it must be of opset 9 or later, and scan at least one of its inputs");
  const Vars inputs = node.allInputs();
  const std::span<const Var> series = std::span(inputs).last(scanned);
  const Integers axes = node.integers("scan_input_axes");
  const Integers reversals = node.integers("scan_input_directions");
  const std::optional<int64_t> length = series[0].size(itemOrZero(axes, 0)).constant();
  if (!length || length == 0)
    fail({}, "its length must be constant and positive; fix it with -D");

  Rounds rounds{{inputs.begin(), inputs.end() - scanned}};
  while (rounds.count < *length) {
    Bindings arguments = rounds.carried;
    for (size_t i = 0; i < series.size(); ++i)
      arguments.emplace_back(series[i].select(
          itemOrZero(axes, i), itemOrZero(reversals, i) ? -1 - rounds.count : rounds.count));
    rounds.add(node.run("body", arguments));
  }
  const Integers outputAxes = node.integers("scan_output_axes");
  const Integers outputReversals = node.integers("scan_output_directions");
  Bindings results = rounds.carried;
  for (size_t i = 0; i < rounds.collected.size(); ++i) {
    if (itemOrZero(outputReversals, i))
      std::ranges::reverse(rounds.collected[i]);
    results.emplace_back(call("stack", {rounds.collected[i], itemOrZero(outputAxes, i)}));
  }
  return results;
}

} // namespace

void addControl(Records &ops) {
  ops.add("If", branch);
  ops.add("Loop", loop);
  ops.add("Scan", scan);
}

} // namespace fusec::onnx
