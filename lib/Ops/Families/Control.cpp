// Ops that run subgraphs. Each run is traced in place, so it fuses with what surrounds it.
#include "Control.h"

#include "Families.h"
#include "fusec/Ops/Maths.h"
#include "fusec/Ops/Memory.h"

namespace fusec {
namespace {

Vals choose(Trace &trace, Val predicate, std::string ifTrue, std::string ifFalse, Vals operands) {
  expect(predicate, eq(predicate.numel(), 1), "one element");
  Val holds = toBool(predicate.rank() ? reshape(predicate, {}) : predicate);
  if (std::optional<double> known = holds.constant())
    return *known != 0 ? runPure(trace, "true_fn", ifTrue, operands)
                       : runPure(trace, "false_fn", ifFalse, operands);

  std::optional<Val> outer = trace.isSkipped;
  auto branch = [&](const char *parameter, const std::string &name, const Val &isSkipped) {
    trace.isSkipped = outer ? *outer | isSkipped : isSkipped;
    return runPure(trace, parameter, name, operands);
  };
  Vals results = branch("true_fn", ifTrue, ~holds);
  Vals others = likeModels(trace, "false_fn", branch("false_fn", ifFalse, holds), results);
  trace.isSkipped = outer;
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = where(holds, results[i], others[i]);
  return results;
}

/// Scans along axis 0 by halving: the odd prefixes are those of the pairs, and each even prefix is
/// one step further. That combines each element about twice.
struct Scanner {
  Vals combine(const Vals &earlier, const Vals &later) const {
    Vals operands = earlier;
    operands.insert(operands.end(), later.begin(), later.end());
    operands.insert(operands.end(), extras.begin(), extras.end());
    return likeModels(trace, "combine_fn", runPure(trace, "combine_fn", name, operands), later);
  }

  static Vals slices(Vals xs, const Expr &start, const Expr &length, const Expr &step) {
    for (Val &x : xs)
      x = slice(x, 0, start, length, step);
    return xs;
  }

  /// A scatter forces each level into memory. Fused, the levels' code would grow exponentially.
  Val withEverySecond(const Val &x, int start, const Val &updates) const {
    Grid i(trace, updates.shape());
    Coordinates target = i.coordinates();
    target[0] = 2 * i[0] + start;
    return i.scatter(x, target, updates);
  }

  Vals prefixes(Vals xs, int64_t longest) const {
    if (longest < 2)
      return xs;
    Expr length = xs[0].size(0);
    Expr pairs = floorDiv(length, 2), rest = floorDiv(max(length - 1, 0), 2);
    Vals firsts = slices(xs, 0, pairs, 2);
    Vals odd = prefixes(combine(firsts, slices(xs, 1, pairs, 2)), longest / 2);
    Vals before = slices(odd, 0, rest, 1);
    Vals even = combine(before, slices(xs, 2, rest, 2));
    for (size_t k = 0; k < xs.size(); ++k)
      xs[k] = withEverySecond(withEverySecond(xs[k], 1, odd[k]), 2, even[k]);
    return xs;
  }

  Trace &trace;
  std::string name;
  Vals extras;
};

Vals associativeScan(Trace &trace, std::string name, Vals xs, Vals extras) {
  if (xs.empty())
    trace.fail("xs", "expected at least one tensor");
  Expr length = xs[0].size(0);
  for (Val &x : xs) {
    expect(x, eq(x.size(0), length), fmt::format("{} elements along axis 0", toString(length)));
    Shape shape = x.shape();
    shape[0] = length;
    x = withShape(x, shape);
  }
  if (length.range().max == Interval::infinity)
    trace.fail(xs[0], "expected a length with a 'max', which sets the number of steps");
  // Even the shortest scan checks its subgraph.
  return Scanner{trace, name, extras}.prefixes(xs, std::max<int64_t>(length.range().max, 2));
}

} // namespace

Vals runPure(Trace &trace, const char *parameter, const std::string &name, Vals operands) {
  for (Val &x : operands)
    if (!x.isScalar())
      x = trace.memory().allocate(x, eagerStrides(x));
  Vals results = trace.runSubgraph(parameter, name, operands);
  for (const Val &x : operands)
    if (!x.isScalar() && trace.memory().wasWritten(x))
      trace.fail(parameter, fmt::format("'{}' must not write its operands", name));
  return results;
}

Vals likeModels(Trace &trace, const char *parameter, Vals results, const Vals &models) {
  if (results.size() != models.size())
    trace.fail(parameter, fmt::format("expected as many results from '{}' as {}, not {}", parameter,
                                      models.size(), results.size()));
  for (size_t i = 0; i < results.size(); ++i) {
    const Val &model = models[i];
    std::string message = fmt::format("expected result {} of '{}' to be {}, not {}", i, parameter,
                                      describe(model), describe(results[i]));
    if (results[i].type() != model.type() || results[i].rank() != model.rank())
      trace.fail(parameter, message);
    for (int axis = 0; axis < model.rank(); ++axis)
      trace.require(eq(results[i].size(axis), model.size(axis)), parameter, message);
    if (model.rank() > 0)
      results[i] = withShape(results[i], model.shape());
  }
  return results;
}

void addControlOps(OpTable &ops) {
  ops.add("invoke_subgraph(str subgraph, Tensor[] operands) -> Tensor[]", Promote::None,
          Autocast::Parts, [](Trace &trace, std::string name, Vals operands) {
            return trace.runSubgraph("subgraph", name, operands);
          });
  ops.add("cond(Tensor pred, str true_fn, str false_fn, Tensor[] operands) -> Tensor[]",
          Promote::None, Autocast::Parts, choose);
  ops.add(
      "associative_scan(str combine_fn, Tensor[] xs, Tensor[] additional_inputs=[]) -> Tensor[]",
      Promote::None, Autocast::Parts, associativeScan);
}

} // namespace fusec
