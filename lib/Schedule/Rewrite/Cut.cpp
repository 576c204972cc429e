// One nest as several kernels, for sizes at which a block or cluster cannot hold a reduction.
#include "Rewrite.h"

#include "../Emit/Tiling.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/Hazards.h"
#include "fusec/Fusion/NestBuilder.h"

#include <algorithm>
#include <array>
#include <utility>

namespace fusec {
namespace {

/// Which sinks run in the second of two nests, and which ops' values cross over to it.
struct Division {
  std::vector<bool> isLate;
  std::vector<bool> crosses;
};

/// The ops that the late sinks need, stopping at those that can cross.
std::vector<bool> reachedLate(const Nest &nest, const std::vector<bool> &isLate,
                              const std::vector<bool> &canCross) {
  std::vector<bool> reached(nest.ops.size());
  for (size_t sink = 0; sink < isLate.size(); ++sink)
    for (int input : isLate[sink] ? inputsOf(nest.sinks[sink]) : std::vector<int>())
      reached[input] = true;
  for (size_t number = reached.size(); number-- > 0;)
    if (reached[number] && !canCross[number])
      for (int input : inputsOf(nest.ops[number]))
        reached[input] = true;
  return reached;
}

/// Fusion has shown that a load meets a store in one thread or not at all.
bool mayOverwrite(const Sink &sink, const NestOp &op, const std::vector<NestTensor> &tensors) {
  const auto *load = op.as<nest::Load>();
  return load && sink.isStore() && tensors[sink.tensor].overwrites == load->tensor &&
         includes(sink.axes, op.axes) && !areDisjoint(load->offset, sink.offset);
}

/// A sink that `isEarly` stays so unless it overwrites what the second nest reads.
Division divide(const Nest &nest, const std::vector<NestTensor> &tensors,
                const std::vector<bool> &canCross,
                const std::function<bool(const Sink &)> &isEarly) {
  Division division;
  for (const Sink &sink : nest.sinks)
    division.isLate.push_back(!isEarly(sink));
  for (bool changed = true; std::exchange(changed, false);) {
    division.crosses = reachedLate(nest, division.isLate, canCross);
    for (size_t number = 0; number < nest.ops.size(); ++number) {
      for (size_t sink = 0; division.crosses[number] && sink < nest.sinks.size(); ++sink)
        if (!division.isLate[sink] && mayOverwrite(nest.sinks[sink], nest.ops[number], tensors))
          division.isLate[sink] = changed = true;
      division.crosses[number] = division.crosses[number] && canCross[number];
    }
  }
  return division;
}

/// Builds both nests. `cross` makes the first store an op's values, and gives the second's for
/// them.
class Halves {
public:
  using Cross = std::function<std::vector<Value>(const NestOp &original, Value inFirst)>;

  Halves(const Nest &nest, Shape secondExtents)
      : first(nest.extents), second(std::move(secondExtents)), nest(nest) {}

  /// Uses up `first` and `second`.
  std::vector<Nest> build(const Division &division, const Cross &cross) {
    NestCopier copyFirst(nest, first, axisIndices(nest.extents));
    NestCopier copySecond(nest, second, axisIndices(nest.extents));
    copyFirst.copyOps();
    copySecond.copyOps([&](int number, const NestOp &) {
      return division.crosses[number] ? cross(nest.ops[number], copyFirst(Value{number}))
                                      : std::vector<Value>();
    });
    for (size_t sink = 0; sink < nest.sinks.size(); ++sink) {
      if (division.isLate[sink])
        second.addSink(copySecond(nest.sinks[sink]));
      else
        first.addSink(copyFirst(nest.sinks[sink]));
    }
    return {std::move(first).finish(), std::move(second).finish()};
  }

  /// Passes values through temporaries. `places` holds the leading digit of their place in each
  /// nest.
  std::vector<Value> pass(std::span<const Value> values, const Spill &spill, AxisSet axes,
                          Buffers &buffers, std::array<Expr, 2> places = {}) {
    for (int axis : spill.kept)
      for (Expr &place : places)
        if (has(axes, axis))
          place = place * nest.extents[axis] + first.axis(axis);
    std::vector<Value> loads;
    for (Value value : values) {
      DType type = first.peek().type(value);
      int tensor = buffers.addTemporary("partial", type, spill.capacity);
      first.addSink({.value = value, .axes = axes, .tensor = tensor, .offset = places[0]});
      loads.push_back(second.load(tensor, type, places[1]));
    }
    return loads;
  }

  NestBuilder first, second;

private:
  const Nest &nest;
};

AxisSet setOf(std::span<const int> axes) {
  AxisSet set = 0;
  for (int axis : axes)
    set |= only(axis);
  return set;
}

std::vector<int> opsWhere(const Nest &nest, const std::function<bool(int, const NestOp &)> &holds) {
  std::vector<int> numbers;
  for (int number = 0; number < static_cast<int>(nest.ops.size()); ++number)
    if (holds(number, nest.ops[number]))
      numbers.push_back(number);
  return numbers;
}

std::vector<Nest> withoutEmpty(std::vector<Nest> nests) {
  std::erase_if(nests, [](const Nest &nest) { return nest.sinks.empty(); });
  return nests;
}

} // namespace

std::vector<Nest> cutAfter(const Nest &nest, const Spill &spill, Buffers &buffers) {
  std::vector<bool> isLater = dependingOn(
      nest, opsWhere(nest, [&](int number, const NestOp &op) {
        return op.combinedAxes() != 0 && std::ranges::count(spill.reductions, number) == 0;
      }));
  AxisSet kept = setOf(spill.kept);
  std::vector<bool> canCross = dependingOn(nest, spill.reductions);
  for (size_t number = 0; number < canCross.size(); ++number)
    canCross[number] = canCross[number] && !isLater[number] &&
                       includes(kept, nest.ops[number].axes) &&
                       !nest.ops[number].as<nest::Coordinate>();
  Division division = divide(nest, buffers.tensors(), canCross, [&](const Sink &sink) {
    return !usesAny(sink, isLater) && includes(kept, sink.axes);
  });

  AxisSet rows = kept & ~nest.ops[spill.reductions[0]].combinedAxes();
  Halves halves(nest, nest.extents);
  return withoutEmpty(halves.build(division, [&](const NestOp &op, Value value) {
    return halves.pass(resultsOf(value, op.types.size()), spill, op.axes | rows, buffers);
  }));
}

std::vector<Nest> splitAcrossBlocks(const Nest &nest, const Spill &spill, const Expr &parts,
                                    Buffers &buffers) {
  std::vector<bool> isSplit(nest.ops.size());
  for (int number : spill.reductions)
    isSplit[number] = true;
  std::vector<bool> follows = dependingOn(nest, spill.reductions);
  Division division = divide(nest, buffers.tensors(), isSplit,
                             [&](const Sink &sink) { return !usesAny(sink, follows); });

  Shape extents = nest.extents;
  extents.push_back(parts);
  size_t partAxis = nest.extents.size();
  Halves halves(nest, extents);
  std::vector<Nest> nests = halves.build(division, [&](const NestOp &op, Value whole) {
    NestOp share = halves.first.peek()[whole];
    std::get<nest::Reduce>(share.kind).over = spill.over;
    std::vector<Value> shares =
        halves.pass(resultsOf(halves.first.add(share), op.types.size()), spill, setOf(spill.kept),
                    buffers, {Expr::index(partFamily, 0, parts), halves.second.axis(partAxis)});
    nest::Reduce total = *op.as<nest::Reduce>();
    total.over = (total.over & ~spill.over) | only(partAxis);
    return resultsOf(halves.second.add({total, shares, op.types}), op.types.size());
  });

  const Nest &rest = nests[1];
  bool spansReduced =
      std::ranges::any_of(rest.sinks, [&](const Sink &sink) { return sink.axes & spill.over; }) ||
      std::ranges::any_of(rest.ops,
                          [&](const NestOp &op) { return op.combinedAxes() & spill.over; });
  if (!spansReduced)
    return nests;
  Spill totals = spill;
  totals.reductions =
      opsWhere(rest, [&](int, const NestOp &op) { return has(op.combinedAxes(), partAxis); });
  std::vector<Nest> later = cutAfter(rest, totals, buffers);
  later.insert(later.begin(), std::move(nests[0]));
  return later;
}

} // namespace fusec
