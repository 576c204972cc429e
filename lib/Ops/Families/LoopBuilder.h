// Builds the loops of the primitive graph.
#pragma once

#include "fusec/Ops/Trace.h"

namespace fusec {

/// Collects what a loop carries: the values that it is given, and the effects of its body.
class LoopBuilder {
public:
  explicit LoopBuilder(Trace &trace) : trace(trace) {}

  Val carry(const Val &start);
  void setNext(const Val &carried, const Val &next);

  /// Between these two, random draws differ in each round, and assertions wait for the loop's end.
  void beginBody();
  /// Gives whether the fatal assertions have all held so far.
  Val endBody();

  /// The first value that was given a next one is the condition.
  void closeWhile();
  /// `counted` says how many of `others` are items. Its count of carried values is filled in.
  Value closeCounted(prim::CountedLoop counted, std::span<const Value> others);
  Val finalValue(const Val &carried) const;

private:
  void close(Value made);

  Trace &trace;
  std::vector<Value> pairs;
  Value loop;

  Val key, nextKey;
  std::optional<Val> outerKey;
  int streamsBefore = 0;
  std::vector<Assertion> assertions; ///< Those from before the body, and then the body's own.
  std::vector<Value> effects;        ///< The pairs for the assertions, and then for the key.
};

/// What one round of a scan leaves, or all rounds: the state, and the values that they yield.
struct Scanned {
  Vals state, yields;
};

/// Runs `round` on the state and the items of `sequences`, for each index along `axis`. There is at
/// least one sequence, and all are equally long. The yields are stacked along the same axis.
Scanned scanRounds(Vals state, const Vals &sequences, int axis, bool isReversed,
                   const std::function<Scanned(const Vals &state, const Vals &items)> &round);

} // namespace fusec
