// The ops that run a subgraph round after round: while_loop and scan.
#include "Chain.h"
#include "Control.h"
#include "Families.h"
#include "LoopBuilder.h"

#include <algorithm>
#include <utility>

namespace fusec {
namespace {

Vals asTensors(Trace &trace, Vals values) {
  for (Val &x : values)
    if (x.isScalar())
      x = full(trace, {}, x, x.type());
  return values;
}

/// The condition is traced before the loop, and again at the end of the body.
Vals whileLoop(Trace &trace, std::string condition, std::string body, Vals state, Vals extras) {
  const auto call = [&](const char *parameter, const std::string &name, const Vals &operands) {
    return asTensors(trace, runPure(trace, parameter, name, chain({operands, extras})));
  };
  const auto holds = [&](const Vals &operands) {
    const Vals results = call("cond_fn", condition, operands);
    if (results.size() != 1 || results[0].type() != DType::Bool || results[0].numel() != 1)
      trace.fail("cond_fn",
                 fmt::format("expected '{}' to return one bool of one element", condition));
    return reshape(results[0], {});
  };

  LoopBuilder loop(trace);
  state = asTensors(trace, std::move(state));
  Val runs = holds(state);
  runs = loop.carry(trace.isSkipped ? runs & ~*trace.isSkipped : runs);
  for (Val &x : state)
    x = loop.carry(x);

  loop.beginBody();
  // `runs` is true in every round. Using it makes an inner loop depend on this one.
  std::optional<Val> outerSkipped = std::exchange(trace.isSkipped, ~runs);
  const Vals next = likeModels(trace, "body_fn", call("body_fn", body, state), state);
  const Val runsAgain = holds(next);
  trace.isSkipped = std::move(outerSkipped);
  loop.setNext(runs, runsAgain & loop.endBody());
  for (size_t i = 0; i < state.size(); ++i)
    loop.setNext(state[i], next[i]);
  loop.closeWhile();

  for (Val &x : state)
    x = loop.finalValue(x);
  return state;
}

Vals scanSubgraph(Trace &trace, std::string name, Vals init, Vals xs, Vals extras, bool reverse) {
  if (xs.empty())
    trace.fail("xs", "expected at least one tensor");
  for (Val &x : xs) {
    expect(x, x.rank() > 0, "a rank of at least 1");
    Shape shape = x.shape();
    shape[0] = xs[0].size(0);
    x = withShape(x, shape);
  }
  const auto round = [&](const Vals &state, const Vals &items) -> Scanned {
    const Vals results =
        asTensors(trace, runPure(trace, "combine_fn", name, chain({state, items, extras})));
    const auto yields = results.begin() + std::min(std::ssize(state), std::ssize(results));
    return {likeModels(trace, "combine_fn", {results.begin(), yields}, state),
            {yields, results.end()}};
  };
  const Scanned scanned = scanRounds(asTensors(trace, std::move(init)), xs, 0, reverse, round);
  return chain({scanned.state, scanned.yields});
}

} // namespace

void addLoopOps(OpTable &ops) {
  ops.add("while_loop(str cond_fn, str body_fn, Tensor[] carried_inputs, "
          "Tensor[] additional_inputs=[]) -> Tensor[]",
          Promote::None, Autocast::Parts, whileLoop);
  ops.add("scan(str combine_fn, Tensor[] init, Tensor[] xs, Tensor[] additional_inputs=[], *, "
          "bool reverse=False) -> Tensor[]",
          Promote::None, Autocast::Parts, scanSubgraph);
}

} // namespace fusec
