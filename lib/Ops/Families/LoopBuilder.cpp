// Builds the loops of the primitive graph. A complex value is carried as its two parts.
#include "LoopBuilder.h"

#include "../ValAccess.h"
#include "fusec/Ops/Tensors.h"

#include <utility>

namespace fusec {
namespace {

Vals partsOf(const Val &x) { return isComplex(x.type()) ? Vals{real(x), imag(x)} : Vals{x}; }

} // namespace

Val LoopBuilder::carry(const Val &start) {
  return mapParts(start,
                  [&](const Val &x) { return Val(trace, trace.builder.carried(x.node(trace))); });
}

void LoopBuilder::setNext(const Val &carried, const Val &next) {
  const Vals from = partsOf(carried), to = partsOf(next);
  for (size_t i = 0; i < from.size(); ++i)
    pairs.insert(pairs.end(), {from[i].node(), to[i].node(trace)});
}

void LoopBuilder::beginBody() {
  // Each loop adds its own increment, so that an inner loop does not repeat the outer one's keys.
  constexpr int64_t multiplier = 6364136223846793005;
  key = carry(trace.roundKey.value_or(full(trace, {}, 0, DType::I64)));
  nextKey = key * multiplier + (2 * int64_t{trace.newRandomStream()} + 1);
  streamsBefore = trace.randomStreamCount();
  outerKey = std::exchange(trace.roundKey, nextKey);
  assertions = trace.builder.swapAssertions({});
}

Val LoopBuilder::endBody() {
  assertions = trace.builder.swapAssertions(std::move(assertions));
  trace.roundKey = std::move(outerKey);
  Val mayGoOn = true;
  for (Assertion &assertion : assertions) {
    const Val each(trace, assertion.condition);
    const Val held = carry(full(trace, {}, true, DType::Bool));
    const Val stillHeld = held & reduce(Combiner::Min, each, allAxes(each));
    effects.insert(effects.end(), {held.node(), stillHeld.node()});
    assertion.condition = held.node();
    if (!assertion.setsStatus)
      mayGoOn = mayGoOn & stillHeld;
  }
  if (trace.randomStreamCount() > streamsBefore)
    effects.insert(effects.end(), {key.node(), nextKey.node()});
  return mayGoOn;
}

void LoopBuilder::closeWhile() {
  pairs.insert(pairs.end(), effects.begin(), effects.end());
  close(trace.builder.loop(std::move(pairs)));
}

Value LoopBuilder::closeCounted(prim::CountedLoop counted, std::span<const Value> others) {
  pairs.insert(pairs.end(), effects.begin(), effects.end());
  counted.carried = static_cast<int>(pairs.size() / 2);
  pairs.insert(pairs.end(), others.begin(), others.end());
  close(trace.builder.add(std::move(counted), std::move(pairs), {}, {DType::Bool}));
  return loop;
}

void LoopBuilder::close(Value made) {
  loop = made;
  for (Assertion &assertion : assertions) {
    assertion.condition = trace.builder.finalValue(loop, assertion.condition);
    trace.builder.addAssertion(std::move(assertion));
  }
}

Val LoopBuilder::finalValue(const Val &carried) const {
  return mapParts(
      carried, [&](const Val &x) { return Val(trace, trace.builder.finalValue(loop, x.node())); });
}

Scanned scanRounds(Vals state, const Vals &sequences, int axis, bool isReversed,
                   const std::function<Scanned(const Vals &state, const Vals &items)> &round) {
  Trace &trace = sequences[0].trace();
  LoopBuilder builder(trace);
  for (Val &x : state)
    x = builder.carry(x);
  std::vector<Value> others;
  Vals items;
  for (const Val &sequence : sequences)
    items.push_back(mapParts(sequence, [&](const Val &x) {
      return Val(trace, others.emplace_back(trace.builder.item(x.node(trace), axis)));
    }));
  const prim::CountedLoop counted{.count = sequences[0].size(axis),
                                  .items = static_cast<int>(others.size()),
                                  .axis = axis,
                                  .isReversed = isReversed};

  builder.beginBody();
  Scanned scanned = round(state, items);
  builder.endBody();
  for (size_t i = 0; i < state.size(); ++i)
    builder.setNext(state[i], scanned.state[i]);
  for (const Val &yielded : scanned.yields)
    for (const Val &part : partsOf(yielded))
      others.push_back(part.node(trace));
  const Value loop = builder.closeCounted(counted, others);

  for (size_t i = 0; i < state.size(); ++i)
    scanned.state[i] = builder.finalValue(state[i]);
  int index = 0;
  for (Val &x : scanned.yields)
    x = mapParts(x, [&](const Val &) { return Val(trace, trace.builder.result(loop, index++)); });
  return scanned;
}

} // namespace fusec
