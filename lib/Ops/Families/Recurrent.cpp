// The cells of recurrent networks.
#include "Families.h"
#include "Product.h"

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

/// The next hidden state, the next cell state, and the gates that the backward op needs.
Vals lstm(Val fromInput, Val fromHidden, Val cell, Bias inputBias, Bias hiddenBias) {
  Vals gates = splitGates(expectTypeOf(cell, fromInput), inputBias, cell, 4);
  Vals hidden = splitGates(expectTypeOf(cell, fromHidden), hiddenBias, cell, 4);
  for (size_t k = 0; k < gates.size(); ++k)
    gates[k] = elementary(k == 2 ? ScalarOp::Tanh : ScalarOp::Sigmoid, gates[k] + hidden[k]);
  Val kept = gates[1] * cell;
  Val next = kept + gates[0] * gates[2];
  DType type = cell.type();
  return {narrowTo(gates[3] * tanh(next), type), narrowTo(next, type),
          narrowTo(cat(gates, 1), type)};
}

/// The next state, and the values that the backward op needs.
Vals gru(Val fromInput, Val fromHidden, Val state, Bias inputBias, Bias hiddenBias) {
  Vals input = splitGates(expectTypeOf(state, fromInput), inputBias, state, 3);
  Vals hidden = splitGates(expectTypeOf(state, fromHidden), hiddenBias, state, 3);
  Val reset = sigmoid(input[0] + hidden[0]), update = sigmoid(input[1] + hidden[1]);
  Val fresh = tanh(input[2] + reset * hidden[2]);
  return {narrowTo(fresh + update * (state - fresh), state.type()),
          narrowTo(cat({reset, update, fresh, widen(state), hidden[2]}, 1), state.type())};
}

/// What `x` adds to the `count` gates of `state`.
Val project(const Val &x, const Val &weight, const Bias &bias, const Val &state, int count) {
  for (const Val &matrix : {x, weight, state})
    expectRank(expectTypeOf(expectFloat(x), matrix), 2, 2);
  expectAxis(state, 0, x.size(0));
  expectAxis(weight, 0, count * state.size(1));
  return narrowTo(linear(x, weight, bias), x.type());
}

} // namespace

void addRecurrentOps(OpTable &ops) {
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
