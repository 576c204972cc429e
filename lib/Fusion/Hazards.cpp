// Whatever cannot be proved apart is taken to overlap.
#include "fusec/Fusion/Hazards.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/NestBuilder.h"

#include <algorithm>

namespace fusec {
namespace {

/// The least and greatest values of an offset, as sizes.
struct Extremes {
  explicit Extremes(const Expr &offset)
      : least(-maximumOverIndices(-offset)), greatest(maximumOverIndices(offset)) {}

  Expr least, greatest;
};

/// Differs from `offset` by a multiple of `period`.
Expr withinPeriod(const Expr &offset, const Expr &period) {
  Expr rest = offset.constantTerm();
  if (period.isConstant())
    rest = mod(rest, period);
  for (const Term &term : offset.terms())
    if (!exactDiv(toExpr(term), period))
      rest = rest + toExpr(term);
  return rest;
}

/// The steps that the offset's indices take.
std::set<Expr> periodsOf(const Expr &offset) {
  std::set<Expr> periods;
  for (Term term : offset.terms())
    if (std::erase_if(term.factors, [](const AtomRef &factor) { return factor->hasIndices; }) > 0)
      periods.insert(toExpr(Term{std::abs(term.coefficient), term.factors}));
  return periods;
}

bool isOvertaken(const Nest &nest, int load, const Sink &store) {
  const Expr &offset = nest.ops[load].as<nest::Load>()->offset;
  // Safe only where the one thread that writes an element is also the one that needs it.
  if (offset != store.offset)
    return !areDisjoint(offset, store.offset);
  if (!writesPointByPoint(nest, store))
    return true;
  if (store.axes == nest.allAxes())
    return false;
  std::vector<bool> users = dependingOn(nest, std::span(&load, 1));
  for (size_t user = 0; user < users.size(); ++user)
    if (users[user] && nest.ops[user].combinedAxes() != 0)
      return true;
  return std::ranges::any_of(nest.sinks, [&](const Sink &sink) {
    return usesAny(sink, users) && sink.axes != store.axes;
  });
}

bool overtakesRead(const Nest &nest, const std::vector<NestTensor> &tensors) {
  for (const Sink &store : nest.sinks) {
    int old = store.isStore() ? tensors[store.tensor].overwrites : -1;
    for (int number = 0; old >= 0 && number < static_cast<int>(nest.ops.size()); ++number)
      if (const auto *load = nest.ops[number].as<nest::Load>();
          load && load->tensor == old && isOvertaken(nest, number, store))
        return true;
  }
  return false;
}

/// A pointwise nest does all of a point's loads before any of its stores, however it is tiled.
std::optional<Nest> unrolledUntilSafe(const Nest &original,
                                      const std::vector<NestTensor> &tensors) {
  constexpr int64_t mostCopies = 4;
  if (std::ranges::any_of(original.ops, &NestOp::combinedAxes))
    return std::nullopt;
  Nest nest = splitAtConcatenations(original);
  int64_t copies = 1;
  for (size_t axis = nest.extents.size(); axis-- > 0;) {
    int64_t extent = nest.extents[axis].constant().value_or(0);
    if (extent < 2 || extent > mostCopies / copies)
      continue;
    copies *= extent;
    nest = unrolled(nest, axis);
    if (Nest candidate = normalizeAxes(nest); !overtakesRead(candidate, tensors))
      return candidate;
  }
  return std::nullopt;
}

} // namespace

bool areDisjoint(const Expr &first, const Expr &second) {
  Interval a = first.range();
  Interval b = second.range();
  if (a.max < b.min || b.max < a.min)
    return true;
  auto isBelow = [](const Extremes &low, const Extremes &high) {
    return always(lt(low.greatest, high.least));
  };
  if (Extremes x(first), y(second); isBelow(x, y) || isBelow(y, x))
    return true;

  // Slices of rows interleave: their difference always falls between two multiples of a period.
  return std::ranges::any_of(periodsOf(first), [&](const Expr &period) {
    auto interleave = [&](const Extremes &low, const Extremes &high) {
      return isBelow(low, high) && always(lt(high.greatest, low.least + period));
    };
    Extremes x(withinPeriod(first, period));
    Extremes y(withinPeriod(second, period));
    return interleave(x, y) || interleave(y, x);
  });
}

bool writesPointByPoint(const Nest &nest, const Sink &store) {
  return !store.combiner && coordinatesIn(store.offset).empty() &&
         axesOf(store.offset, nest.ops) == store.axes;
}

bool hasInPlaceHazard(const Nest &nest, const std::vector<NestTensor> &tensors) {
  return overtakesRead(nest, tensors) && !unrolledUntilSafe(nest, tensors);
}

Nest withExchangesInOnePoint(const Nest &nest, const std::vector<NestTensor> &tensors) {
  return overtakesRead(nest, tensors) ? unrolledUntilSafe(nest, tensors).value() : nest;
}

} // namespace fusec
