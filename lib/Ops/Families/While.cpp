// while_loop. Its condition is traced before the loop, and again at the end of the body.
#include "../ValAccess.h"
#include "Control.h"
#include "Families.h"

namespace fusec {
namespace {

/// Collects the pairs of a `prim::Loop`.
class LoopBuilder {
public:
  explicit LoopBuilder(Trace &trace) : trace(trace) {}

  Val carry(const Val &start) {
    return mapParts(start,
                    [&](const Val &x) { return Val(trace, trace.builder.carried(x.node(trace))); });
  }

  void setNext(const Val &carried, const Val &next) {
    if (!isComplex(carried.type())) {
      pairs.insert(pairs.end(), {carried.node(), next.node(trace)});
      return;
    }
    setNext(real(carried), real(next));
    setNext(imag(carried), imag(next));
  }

  void close() { loop = trace.builder.loop(std::move(pairs)); }

  Val finalValue(const Val &carried) const {
    return mapParts(carried, [&](const Val &x) {
      return Val(trace, trace.builder.finalValue(loop, x.node()));
    });
  }

private:
  Trace &trace;
  std::vector<Value> pairs;
  Value loop;
};

class WhileLoop {
public:
  WhileLoop(Trace &trace, std::string condition, std::string body, Vals extras)
      : trace(trace), condition(std::move(condition)), body(std::move(body)),
        extras(std::move(extras)), loop(trace) {}

  Vals run(Vals state) && {
    for (Val &x : state)
      x = asTensor(x);
    Val runs = holds(state);
    runs = loop.carry(trace.isSkipped ? runs & ~*trace.isSkipped : runs);
    for (Val &x : state)
      x = loop.carry(x);
    const Val key = loop.carry(trace.roundKey.value_or(full(trace, {}, 0, DType::I64)));
    const Val nextKey = stir(key);

    // `runs` is true in every round, but ties an inner loop to this one.
    const int streams = trace.randomStreamCount();
    auto outerSkipped = std::exchange(trace.isSkipped, ~runs);
    auto outerKey = std::exchange(trace.roundKey, nextKey);
    std::vector<Assertion> assertions = trace.builder.swapAssertions({});
    Vals next = nextState(state);
    Val runsAgain = holds(next);
    assertions = trace.builder.swapAssertions(std::move(assertions));
    trace.isSkipped = std::move(outerSkipped);
    trace.roundKey = std::move(outerKey);

    // An assertion is reported after the loop, which it ends if it is fatal.
    Vals held, stillHeld;
    for (const Assertion &assertion : assertions) {
      Val each(trace, assertion.condition);
      held.push_back(loop.carry(full(trace, {}, true, DType::Bool)));
      stillHeld.push_back(held.back() & reduce(Combiner::Min, each, allAxes(each)));
      if (!assertion.setsStatus)
        runsAgain = runsAgain & stillHeld.back();
    }

    loop.setNext(runs, runsAgain);
    for (size_t i = 0; i < state.size(); ++i)
      loop.setNext(state[i], next[i]);
    for (size_t i = 0; i < held.size(); ++i)
      loop.setNext(held[i], stillHeld[i]);
    if (trace.randomStreamCount() > streams)
      loop.setNext(key, nextKey);
    loop.close();

    for (size_t i = 0; i < held.size(); ++i) {
      assertions[i].condition = loop.finalValue(held[i]).node();
      trace.builder.addAssertion(std::move(assertions[i]));
    }
    for (Val &x : state)
      x = loop.finalValue(x);
    return state;
  }

private:
  Val asTensor(const Val &x) const { return x.isScalar() ? full(trace, {}, x, x.type()) : x; }

  /// A step of its own for each loop, so that an inner loop's keys are not the outer one's later.
  Val stir(const Val &key) const {
    constexpr int64_t multiplier = 6364136223846793005;
    return key * multiplier + (2 * int64_t{trace.newRandomStream()} + 1);
  }

  Vals call(const char *parameter, const std::string &name, Vals operands) const {
    operands.insert(operands.end(), extras.begin(), extras.end());
    Vals results = runPure(trace, parameter, name, std::move(operands));
    for (Val &x : results)
      x = asTensor(x);
    return results;
  }

  Vals nextState(const Vals &state) const {
    return likeModels(trace, "body_fn", call("body_fn", body, state), state);
  }

  Val holds(const Vals &state) const {
    Vals results = call("cond_fn", condition, state);
    if (results.size() != 1 || results[0].type() != DType::Bool || results[0].numel() != 1)
      trace.fail("cond_fn",
                 fmt::format("expected '{}' to return one bool of one element", condition));
    return reshape(results[0], {});
  }

  Trace &trace;
  std::string condition, body;
  Vals extras;
  LoopBuilder loop;
};

} // namespace

void addWhileOps(OpTable &ops) {
  ops.add("while_loop(str cond_fn, str body_fn, Tensor[] carried_inputs, "
          "Tensor[] additional_inputs=[]) -> Tensor[]",
          Promote::None, Autocast::Parts,
          [](Trace &trace, std::string condition, std::string body, Vals state, Vals extras) {
            return WhileLoop(trace, condition, body, extras).run(state);
          });
}

} // namespace fusec
