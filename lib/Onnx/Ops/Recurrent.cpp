// Recurrent layers, unrolled over a constant count of steps.
#include "Records.h"

namespace fusec::onnx {
namespace {

constexpr int64_t maxSteps = 1024;

Vars equalParts(const Var &x, int count) {
  return callMany("split_with_sizes", {x, Shape(count, floorDiv(x.size(-1), count)), -1});
}

/// One direction of a layer.
struct Cell {
  Var activate(size_t which, const Var &x) const { return call(activations[which], {x}); }
  /// The hidden state's share of some of the gates.
  Var recur(const Var &hidden, int firstGate, int gates) const {
    const Expr &width = weight.size(1);
    return call("linear", {hidden, weight.narrow(0, firstGate * width, gates * width),
                           bias ? bias.narrow(0, firstGate * width, gates * width) : bias});
  }

  Var weight, bias, peepholes;
  std::vector<const char *> activations;
  bool resetsAfterProduct = false;
};

/// From the input's share of the gates and the states, gives the next states.
using Step = Vars (*)(const Cell &, const Var &gates, const Vars &states);

Vars simpleStep(const Cell &cell, const Var &gates, const Vars &states) {
  return {cell.activate(0, gates + cell.recur(states[0], 0, 1))};
}

Vars gruStep(const Cell &cell, const Var &gates, const Vars &states) {
  const Var &hidden = states[0];
  const Vars own = equalParts(gates, 3);
  const Vars recurring = equalParts(cell.recur(hidden, 0, 2), 2);
  const Var update = cell.activate(0, own[0] + recurring[0]);
  const Var reset = cell.activate(0, own[1] + recurring[1]);
  const Var memory =
      cell.resetsAfterProduct ? reset * cell.recur(hidden, 2, 1) : cell.recur(reset * hidden, 2, 1);
  const Var candidate = cell.activate(1, own[2] + memory);
  return {candidate + update * (hidden - candidate)};
}

/// The gates are in the order input, output, forget and cell.
Vars lstmStep(const Cell &cell, const Var &gates, const Vars &states) {
  const Vars sums = equalParts(gates + cell.recur(states[0], 0, 4), 4);
  const Vars peepholes = cell.peepholes ? equalParts(cell.peepholes, 3) : Vars();
  const auto gate = [&](size_t which, const Var &memory) {
    return cell.activate(0,
                         peepholes.empty() ? sums[which] : sums[which] + peepholes[which] * memory);
  };
  const Var memory =
      gate(2, states[1]) * states[1] + gate(0, states[1]) * cell.activate(1, sums[3]);
  return {gate(1, memory) * cell.activate(2, memory), memory};
}

std::vector<const char *> activationsOf(Site &node, int direction,
                                        std::vector<const char *> usual) {
  const AttributeProto *listed = node.attribute("activations");
  for (size_t i = 0; listed && i < usual.size(); ++i) {
    const size_t place = direction * usual.size() + i;
    const std::string_view name = place < listed->texts.size() ? listed->texts[place] : "";
    if (name != "Sigmoid" && name != "Tanh" && name != "Relu")
      fail({}, "the activation '{}' is not supported", name);
    usual[i] = name == "Sigmoid" ? "sigmoid" : name == "Tanh" ? "tanh" : "relu";
  }
  return usual;
}

/// The hidden state at each step, and then the last states.
Vars runDirection(const Cell &cell, Step step, const Var &gates, Vars states, const Var &lengths,
                  bool isReversed) {
  const std::optional<int64_t> steps = gates.size(0).constant();
  if (!steps || *steps < 1 || *steps > maxSteps)
    fail({}, "its length must be constant, and from 1 to {}; fix it with -D", maxSteps);
  Vars history(*steps);
  for (int64_t i = 0; i < *steps; ++i) {
    const int64_t t = isReversed ? *steps - 1 - i : i;
    const Vars next = step(cell, gates.select(0, t), states);
    const Var isActive = lengths ? call("gt", {lengths.unsqueeze(1), t}) : Var();
    history[t] = isActive ? call("where", {isActive, next[0], 0}) : next[0];
    for (size_t k = 0; k < states.size(); ++k)
      states[k] = isActive ? call("where", {isActive, next[k], states[k]}) : next[k];
  }
  states.insert(states.begin(), call("stack", {history}));
  return states;
}

Bindings runLayer(Site &node, Step step, size_t stateCount,
                  const std::vector<const char *> &activations) {
  node.ignore({"hidden_size"});
  node.expectDefault("input_forget", 0);
  const std::string way = node.choice("direction", {"forward", "reverse", "bidirectional"});
  const bool isBatchFirst = node.flag("layout");
  const auto timeFirst = [&](const Var &x) { return isBatchFirst ? x.transpose(0, 1) : x; };
  const Var x = timeFirst(node[0]);
  std::vector<Vars> results(1 + stateCount);
  for (int direction = 0; direction < (way == "bidirectional" ? 2 : 1); ++direction) {
    const auto own = [&](const Var &both) { return both ? both.select(0, direction) : both; };
    const Vars biases = node.optional(3) ? equalParts(own(node[3]), 2) : Vars(2);
    const Cell cell{own(node[2]), biases.back(), own(node.optional(7)),
                    activationsOf(node, direction, activations), node.flag("linear_before_reset")};
    Vars states;
    for (size_t input = 5; input < 5 + stateCount; ++input)
      states.push_back(node.optional(input)
                           ? own(timeFirst(node[input]))
                           : node.emit.full({x.size(1), cell.weight.size(1)}, 0, x.type()));
    const Vars outputs = runDirection(cell, step, call("linear", {x, own(node[1]), biases[0]}),
                                      states, node.optional(4), way == "reverse" || direction == 1);
    for (size_t k = 0; k < results.size(); ++k)
      results[k].push_back(outputs[k]);
  }
  const Var history = call("stack", {results[0], 1});
  Bindings outputs{isBatchFirst ? history.permute({2, 0, 1, 3}) : history};
  for (size_t k = 1; k < results.size(); ++k)
    outputs.emplace_back(call("stack", {results[k], isBatchFirst ? 1 : 0}));
  return outputs;
}

} // namespace

void addRecurrent(Records &ops) {
  ops.add("RNN", [](Site &node) { return runLayer(node, simpleStep, 1, {"tanh"}); });
  ops.add("GRU", [](Site &node) { return runLayer(node, gruStep, 1, {"sigmoid", "tanh"}); });
  ops.add("LSTM",
          [](Site &node) { return runLayer(node, lstmStep, 2, {"sigmoid", "tanh", "tanh"}); });
}

} // namespace fusec::onnx
