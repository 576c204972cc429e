// Recurrent layers. Those that PyTorch has too become its ops, and the others are unrolled.
#include "Records.h"

#include <span>

namespace fusec::onnx {
namespace {

constexpr int64_t maxSteps = 1024;

Vars equalParts(const Var &x, int count) {
  return callMany("split_with_sizes", {x, Shape(count, floorDiv(x.size(-1), count)), -1});
}

/// One direction of a layer.
struct Cell {
  Var activate(size_t which, const Var &x) const { return call(activations[which].data(), {x}); }
  /// The hidden state's share of some of the gates.
  Var recur(const Var &hidden, int firstGate, int gates) const {
    const Expr &width = weight.size(1);
    return call("linear", {hidden, weight.narrow(0, firstGate * width, gates * width),
                           bias ? bias.narrow(0, firstGate * width, gates * width) : bias});
  }

  Var inputWeight, inputBias, weight, bias, peepholes;
  std::vector<std::string_view> activations;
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

std::vector<std::string_view> activationsOf(Site &node, int direction,
                                            std::vector<std::string_view> usual) {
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

struct Kind {
  Step step;
  size_t stateCount;
  std::vector<std::string_view> activations;
  const char *op;
  std::vector<int> gateOrder; ///< Where ONNX has each of PyTorch's gates.
};

/// PyTorch's op for the cell, if it has one.
const char *opFor(const Cell &cell, const Kind &kind) {
  if (kind.step == simpleStep && cell.activations[0] == "relu")
    return "rnn_relu";
  const bool isUsual = cell.activations == kind.activations && !cell.peepholes &&
                       (kind.step != gruStep || cell.resetsAfterProduct);
  return isUsual ? kind.op : nullptr;
}

// Both of these give the hidden state at each step, and then the last states.

Vars runInLoop(const Cell &cell, const Kind &kind, const Var &x, Vars states, bool isReversed) {
  Vars parameters;
  for (const Var &all : {cell.inputWeight, cell.weight, cell.inputBias, cell.bias}) {
    if (!all)
      continue;
    const Expr &width = cell.weight.size(1);
    Vars gates;
    for (int gate : kind.gateOrder)
      gates.push_back(all.narrow(0, gate * width, width));
    parameters.push_back(call("cat", {gates}));
  }
  for (Var &state : states)
    state = state.unsqueeze(0);
  const auto inOrder = [&](const Var &steps) {
    return isReversed ? call("flip", {steps, {0}}) : steps;
  };
  Vars results = callMany(opFor(cell, kind),
                          {inOrder(x), states.size() == 1 ? Operand(states[0]) : Operand(states),
                           parameters, bool(cell.bias), 1, 0.0, false, false, false});
  results[0] = inOrder(results[0]);
  for (Var &state : std::span(results).subspan(1))
    state = state.select(0, 0);
  return results;
}

Vars runUnrolled(const Cell &cell, Step step, const Var &x, Vars states, const Var &lengths,
                 bool isReversed) {
  const Var gates = call("linear", {x, cell.inputWeight, cell.inputBias});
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

Bindings runLayer(Site &node, const Kind &kind) {
  node.ignore({"hidden_size"});
  node.expectDefault("input_forget", 0);
  const std::string way = node.choice("direction", {"forward", "reverse", "bidirectional"});
  const bool isBatchFirst = node.flag("layout");
  const auto timeFirst = [&](const Var &x) { return isBatchFirst ? x.transpose(0, 1) : x; };
  const Var x = timeFirst(node[0]);
  std::vector<Vars> results(1 + kind.stateCount);
  for (int direction = 0; direction < (way == "bidirectional" ? 2 : 1); ++direction) {
    const auto own = [&](const Var &both) { return both ? both.select(0, direction) : both; };
    const Vars biases = node.optional(3) ? equalParts(own(node[3]), 2) : Vars(2);
    const Cell cell{own(node[1]),
                    biases[0],
                    own(node[2]),
                    biases[1],
                    own(node.optional(7)),
                    activationsOf(node, direction, kind.activations),
                    node.flag("linear_before_reset")};
    Vars states;
    for (size_t input = 5; input < 5 + kind.stateCount; ++input)
      states.push_back(node.optional(input)
                           ? own(timeFirst(node[input]))
                           : node.emit.full({x.size(1), cell.weight.size(1)}, 0, x.type()));
    const Var lengths = node.optional(4);
    const bool isReversed = way == "reverse" || direction == 1;
    const Vars outputs = opFor(cell, kind) && !lengths
                             ? runInLoop(cell, kind, x, states, isReversed)
                             : runUnrolled(cell, kind.step, x, states, lengths, isReversed);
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
  ops.add("RNN",
          [](Site &node) { return runLayer(node, {simpleStep, 1, {"tanh"}, "rnn_tanh", {0}}); });
  ops.add("GRU", [](Site &node) {
    return runLayer(node, {gruStep, 1, {"sigmoid", "tanh"}, "gru", {1, 0, 2}});
  });
  ops.add("LSTM", [](Site &node) {
    return runLayer(node, {lstmStep, 2, {"sigmoid", "tanh", "tanh"}, "lstm", {0, 2, 3, 1}});
  });
}

} // namespace fusec::onnx
