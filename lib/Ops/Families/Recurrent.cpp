// Recurrent networks, and their cells.
#include "Families.h"
#include "LoopBuilder.h"
#include "Product.h"

#include <type_traits>
#include <utility>

namespace fusec {
namespace {

using Bias = std::optional<Val>;

/// The `count` gates that lie side by side in `all`, each with the shape of `state`.
Vals splitGates(Val all, const Bias &bias, const Val &state, int count) {
  expectRank(expectFloat(state), 2, 2);
  const Expr &width = state.size(1);
  all = widen(withShape(all, {state.size(0), count * width}));
  if (bias)
    all = all + withShape(expectTypeOf(state, *bias), {count * width});
  Vals gates;
  for (int gate = 0; gate < count; ++gate)
    gates.push_back(slice(all, 1, gate * width, width));
  return gates;
}

/// From what the input and the hidden state add to each gate: the next hidden state, the next cell
/// state, and then the gates.
Vals lstmStep(Vals gates, const Vals &hidden, const Val &cell) {
  for (size_t k = 0; k < gates.size(); ++k)
    gates[k] = elementary(k == 2 ? ScalarOp::Tanh : ScalarOp::Sigmoid, gates[k] + hidden[k]);
  Val kept = gates[1] * cell;
  Val next = kept + gates[0] * gates[2];
  return chain({Vals{gates[3] * tanh(next), next}, gates});
}

/// Likewise: the next state, and then the values that the backward op needs.
Vals gruStep(const Vals &input, const Vals &hidden, const Val &state) {
  Val reset = sigmoid(input[0] + hidden[0]), update = sigmoid(input[1] + hidden[1]);
  Val fresh = tanh(input[2] + reset * hidden[2]);
  return {fresh + update * (state - fresh), reset, update, fresh, widen(state), hidden[2]};
}

/// The first `states` values of a step, and then the others side by side.
Vals packStep(Vals step, int states, DType type) {
  step[states] = cat({step.begin() + states, step.end()}, 1);
  step.resize(states + 1);
  for (Val &x : step)
    x = narrowTo(x, type);
  return step;
}

Vals lstm(Val fromInput, Val fromHidden, Val cell, Bias inputBias, Bias hiddenBias) {
  Vals gates = splitGates(expectTypeOf(cell, fromInput), inputBias, cell, 4);
  Vals hidden = splitGates(expectTypeOf(cell, fromHidden), hiddenBias, cell, 4);
  return packStep(lstmStep(gates, hidden, cell), 2, cell.type());
}

Vals gru(Val fromInput, Val fromHidden, Val state, Bias inputBias, Bias hiddenBias) {
  Vals input = splitGates(expectTypeOf(state, fromInput), inputBias, state, 3);
  Vals hidden = splitGates(expectTypeOf(state, fromHidden), hiddenBias, state, 3);
  return packStep(gruStep(input, hidden, state), 1, state.type());
}

/// What `x` adds to the `count` gates of `state`.
Val project(const Val &x, const Val &weight, const Bias &bias, const Val &state, int count) {
  for (const Val &matrix : {x, weight, state})
    expectRank(expectTypeOf(expectFloat(x), matrix), 2, 2);
  expectAxis(state, 0, x.size(0));
  expectAxis(weight, 0, count * state.size(1));
  return narrowTo(linear(x, weight, bias), x.type());
}

enum class Cell : uint8_t { Lstm, Gru, Tanh, Relu };

int gateCount(Cell cell) { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }

/// One direction of one layer of a network.
struct Layer {
  /// What the hidden state adds to each gate. Fusion splits a product of many rows among the gates
  /// by itself, but one of few rows is a reduction, which joins the cell only if it starts split.
  Vals recurrentGates(const Val &hidden, const Val &model) const {
    const int count = gateCount(cell);
    if (!always(le(hidden.size(0), hidden.trace().options.fewRows)))
      return splitGates(linear(hidden, hiddenWeight, {}), hiddenBias, model, count);
    const Expr &width = model.size(1);
    Vals gates;
    for (int gate = 0; gate < count; ++gate) {
      const auto part = [&](const Val &x) { return slice(x, 0, gate * width, width); };
      gates.push_back(linear(hidden, part(hiddenWeight), hiddenBias ? part(*hiddenBias) : Bias()));
    }
    return gates;
  }

  /// `model` has the dtype of the weights and the shape of a gate.
  Vals step(const Vals &state, const Val &fromInput, const Val &model) const {
    const DType type = model.type();
    const Vals input = splitGates(fromInput, {}, model, gateCount(cell));
    const Vals hidden = recurrentGates(state[0], model);
    if (cell == Cell::Gru)
      return {narrowTo(gruStep(input, hidden, state[0])[0], type)};
    if (cell != Cell::Lstm)
      return {narrowTo(
          model.trace().call(cell == Cell::Tanh ? "tanh" : "relu", {input[0] + hidden[0]}), type)};
    const Vals next = lstmStep(input, hidden, state[1]);
    const Val output = narrowTo(next[0], type);
    return {projection ? narrowTo(linear(output, *projection, {}), type) : output, next[1]};
  }

  /// The inputs' share of the gates is one product for all steps. A cell state stays unrounded.
  Scanned run(const Val &x, Vals state, int timeAxis, bool isReversed) const {
    const Val model = state.back();
    const Expr gates = gateCount(cell) * model.size(1);
    expectAxis(inputWeight, 0, gates);
    expectAxis(hiddenWeight, 0, gates);
    expectAxis(hiddenWeight, 1, state[0].size(1));
    const Val fromInputs = narrowTo(linear(x, inputWeight, inputBias), x.type());
    if (cell == Cell::Lstm)
      state[1] = widen(state[1]);
    const auto round = [&](const Vals &now, const Vals &items) -> Scanned {
      Vals next = step(now, items[0], model);
      next[0] = withShape(next[0], now[0].shape());
      return {next, {next[0]}};
    };
    return scanRounds(state, {fromInputs}, timeAxis, isReversed, round);
  }

  Cell cell;
  Val inputWeight, hiddenWeight;
  Bias inputBias, hiddenBias, projection;
};

/// PyTorch lists, for each layer and direction: two weights, any two biases, and any projection.
std::vector<Layer> layersOf(Cell cell, const Val &x, const Vals &params, bool hasBiases,
                            int64_t count) {
  const int64_t plain = hasBiases ? 4 : 2, each = std::ssize(params) / count;
  const bool projects = cell == Cell::Lstm && each == plain + 1;
  if (each * count != std::ssize(params) || (each != plain && !projects))
    x.trace().fail("params", fmt::format("expected {} tensors for each layer and direction, not {} "
                                         "in all",
                                         plain, params.size()));
  const auto ofRank = [&](const Val &param, int rank) {
    expectRank(expectTypeOf(x, param), rank, rank);
    return param;
  };
  std::vector<Layer> layers;
  for (auto own = params.begin(); own != params.end(); own += each) {
    Layer &layer = layers.emplace_back(Layer{cell, ofRank(own[0], 2), ofRank(own[1], 2)});
    if (hasBiases) {
      layer.inputBias = withShape(ofRank(own[2], 1), {own[0].size(0)});
      layer.hiddenBias = withShape(ofRank(own[3], 1), {own[1].size(0)});
    }
    if (projects)
      layer.projection = ofRank(own[plain], 2);
  }
  return layers;
}

/// The outputs of the last layer, and then each kind of final state.
template <Cell cell>
Vals network(Val x, std::conditional_t<cell == Cell::Lstm, Vals, Val> initial, Vals params,
             bool hasBiases, int64_t layerCount, double dropout, bool trains, bool isBidirectional,
             bool isBatchFirst) {
  Trace &trace = x.trace();
  Vals states{initial};
  expectRank(expectFloat(x), 3, 3);
  if (cell == Cell::Lstm && states.size() != 2)
    trace.fail("hx", "expected a hidden state and a cell state");
  if (layerCount < 1 || layerCount > std::ssize(params))
    trace.fail("num_layers", "expected at least one layer, and parameters for each");
  const int directions = isBidirectional ? 2 : 1, timeAxis = isBatchFirst ? 1 : 0;
  const std::vector<Layer> layers = layersOf(cell, x, params, hasBiases, layerCount * directions);
  for (Val &state : states) {
    expectRank(expectTypeOf(x, state), 3, 3);
    state = withShape(state, {std::ssize(layers), x.size(1 - timeAxis), state.size(2)});
  }

  std::vector<Vals> finals(states.size());
  for (int first = 0; first < std::ssize(layers); first += directions) {
    if (first > 0 && trains && dropout != 0)
      x = trace.call("dropout", {x, dropout, true});
    Vals outputs;
    for (int number = first; number < first + directions; ++number) {
      Vals own;
      for (const Val &state : states)
        own.push_back(selectAt(state, 0, number));
      const Scanned scanned = layers[number].run(x, own, timeAxis, number > first);
      outputs.push_back(scanned.yields[0]);
      for (size_t k = 0; k < states.size(); ++k)
        finals[k].push_back(unsqueeze(narrowTo(scanned.state[k], x.type()), 0));
    }
    x = cat(outputs, 2);
  }
  // Eager works with time as the outer axis, and returns a transposed view.
  Vals results{isBatchFirst ? withStrides(x, {x.size(2), x.size(0) * x.size(2), 1}) : x};
  for (const Vals &kind : finals)
    results.push_back(cat(kind, 0));
  return results;
}

void addNetworks(OpTable &ops) {
  constexpr const char *rest = "Tensor[] params, bool has_biases, int num_layers, float dropout, "
                               "bool train, bool bidirectional, bool batch_first";
  ops.add(
      fmt::format("lstm.input(Tensor input, Tensor[] hx, {}) -> (Tensor, Tensor, Tensor)", rest),
      Promote::None, Autocast::Lower, network<Cell::Lstm>);
  for (auto [name, body] : {std::pair("gru", &network<Cell::Gru>),
                            {"rnn_tanh", &network<Cell::Tanh>},
                            {"rnn_relu", &network<Cell::Relu>}})
    ops.add(fmt::format("{}.input(Tensor input, Tensor hx, {}) -> (Tensor, Tensor)", name, rest),
            Promote::None, Autocast::Lower, body);
}

} // namespace

void addRecurrentOps(OpTable &ops) {
  addNetworks(ops);
  constexpr const char *biases = "Tensor? input_bias=None, Tensor? hidden_bias=None";
  ops.add(fmt::format("_thnn_fused_lstm_cell(Tensor input_gates, Tensor hidden_gates, Tensor cx, "
                      "{}) -> (Tensor, Tensor, Tensor)",
                      biases),
          Promote::None, Autocast::Lower, lstm);
  ops.add(fmt::format("_thnn_fused_gru_cell(Tensor input_gates, Tensor hidden_gates, Tensor hx, "
                      "{}) -> (Tensor, Tensor)",
                      biases),
          Promote::None, Autocast::Lower, gru);

  constexpr const char *weights = "Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None";
  ops.add(fmt::format("lstm_cell(Tensor input, Tensor[] hx, {}) -> (Tensor, Tensor)", weights),
          Promote::None, Autocast::Lower, [](Val x, Vals states, Val wx, Val wh, Bias bx, Bias bh) {
            if (states.size() != 2)
              x.trace().fail("hx", "expected a hidden state and a cell state");
            Val fromInput = project(x, wx, bx, states[1], 4);
            Vals next =
                lstm(fromInput, project(states[0], wh, bh, states[1], 4), states[1], {}, {});
            return Vals{next[0], next[1]};
          });
  ops.add(fmt::format("gru_cell(Tensor input, Tensor hx, {})", weights), Promote::None,
          Autocast::Lower, [](Val x, Val state, Val wx, Val wh, Bias bx, Bias bh) {
            Val fromInput = project(x, wx, bx, state, 3);
            return gru(fromInput, project(state, wh, bh, state, 3), state, {}, {})[0];
          });
  for (const char *activation : {"relu", "tanh"})
    ops.add(fmt::format("rnn_{}_cell(Tensor input, Tensor hx, {})", activation, weights),
            Promote::None, Autocast::Lower,
            [activation](Val x, Val state, Val wx, Val wh, Bias bx, Bias bh) {
              Val fromInput = project(x, wx, bx, state, 1);
              Val total = fromInput + project(state, wh, bh, state, 1);
              return narrowTo(x.trace().call(activation, {total}), x.type());
            });
}

} // namespace fusec
