// A slab is a range along one axis, at one index of each axis outside it. The last slab moves back
// to end with the axis, so that all have one shape; the elements that it repeats come out the same.
#include "Slabs.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/Matmul.h"

#include <algorithm>

namespace fusec {
namespace {

/// Some nests over one slab, and the loops around them.
class Slab {
public:
  Slab(std::vector<Nest> nests, const Buffers &buffers) : nests(std::move(nests)) {
    for (const Nest &nest : this->nests) {
      for (int tensor : slabTensorsOf(nest, buffers)) {
        const NestTensor &whole = buffers.tensors()[tensor];
        parts[tensor] = {whole.shape, whole.type, buffers.span(tensor)};
        std::erase(parts[tensor].axesLeft, Expr(1));
      }
    }
  }

  /// The extent of the next axis, if all the tensors have it. A row is never cut.
  std::optional<Expr> nextExtent() const {
    const Shape &first = parts.begin()->second.axesLeft;
    bool isShared = std::ranges::all_of(parts, [&](const auto &entry) {
      return entry.second.axesLeft.size() > 1 && entry.second.axesLeft[0] == first[0];
    });
    return isShared ? std::optional(first[0]) : std::nullopt;
  }

  /// Of the largest tensor, for one index of the next axis.
  Expr bytesPerIndex() const {
    Expr bytes = 0;
    for (const auto &[tensor, part] : parts)
      bytes = max(bytes, part.nextStride() * byteSize(part.type));
    return bytes;
  }

  Expr wholeBytes() const {
    Expr bytes = 0;
    for (const auto &[tensor, part] : parts)
      bytes = max(bytes, part.elements * byteSize(part.type));
    return bytes;
  }

  bool hasLoops() const { return !loops.empty(); }
  std::string label() const {
    return loops.empty() ? "whole" : fmt::format("slabs along axis {}", loops.size() - 1);
  }

  /// The slab with `count` ranges of `length` along the next axis, if every nest can follow.
  std::optional<Slab> narrowed(const Expr &count, const Expr &length,
                               const Buffers &buffers) const {
    Slab slab = *this;
    std::string name = fmt::format("$slab{}", loops.size());
    Interval range{0, std::max<int64_t>(count.range().max, 2)};
    Expr counter = Expr::symbol({.name = name, .range = range, .hint = 0});
    Expr extent = nextExtent().value();
    Expr start = length == 1 ? counter : min(counter * length, extent - length);
    for (Nest &nest : slab.nests)
      if (!narrow(nest, extent, start, length) ||
          (hasContraction(nest) &&
           !std::holds_alternative<Matmul>(asMatmul(nest, buffers.tensors()))))
        return std::nullopt;
    for (auto &[tensor, part] : slab.parts) {
      part.elements = length * part.nextStride();
      part.axesLeft.erase(part.axesLeft.begin());
    }
    slab.loops.push_back({name, count});
    return slab;
  }

  /// The plan uses it only where no tensor has more than `mostBytes`.
  Steps plan(Planner &planner, const Expr &mostBytes) const {
    Purpose purpose;
    Buffers &buffers = planner.buffers;
    std::map<int, int> held;
    for (const auto &[tensor, part] : parts)
      held[tensor] = buffers.addTemporary(
          tensor, "slab", part.type, min(part.elements, floorDiv(mostBytes, byteSize(part.type))));
    // A slab this deep is part of a matrix or a few that fill the budget.
    if (loops.size() > 1)
      purpose.shortestRow = 2048;
    Steps steps;
    for (Nest nest : nests) {
      forEachAccess(nest, [&](int &tensor, const Expr &, const Expr &) {
        tensor = held.contains(tensor) ? held[tensor] : tensor;
      });
      std::ranges::move(planner.plan(nest, purpose), std::back_inserter(steps));
    }
    for (size_t k = loops.size(); k-- > 0;)
      steps = {Repeat{loops[k].counter, loops[k].count, std::move(steps)}};
    return steps;
  }

private:
  struct Part {
    Shape axesLeft; ///< Those that no loop runs along, and that are not 1.
    DType type = DType::F32;
    Expr elements;

    Expr nextStride() const { return product(std::span(axesLeft).subspan(1)); }
  };

  /// Whether every access to a slab crosses its whole tensor along `axis`, and by that alone. The
  /// rest of its offset then stays within one step, as it is in range at both ends of the axis.
  bool leads(const Nest &nest, size_t axis) const {
    bool holds =
        std::ranges::all_of(nest.sinks, [&](const Sink &s) { return has(s.axes, axis); }) &&
        std::ranges::none_of(nest.ops,
                             [&](const NestOp &op) { return has(op.combinedAxes(), axis); });
    forEachAccess(nest, [&](int tensor, const Expr &offset, const Expr &guard) {
      if (!parts.contains(tensor))
        return;
      Expr stride = linearStrides(offset, nest.extents.size())[axis];
      Expr rest = offset - stride * axisIndices(nest.extents)[axis];
      holds = holds && stride * nest.extents[axis] == product(parts.at(tensor).axesLeft) &&
              !has(axesOf(rest, nest.ops) | axesOf(guard, nest.ops), axis);
    });
    return holds;
  }

  /// The nest's axis may be the tensors' joined with some of the next.
  bool narrow(Nest &nest, const Expr &extent, const Expr &start, const Expr &length) const {
    for (size_t axis = 0; axis < nest.extents.size(); ++axis) {
      std::optional<Expr> joined = exactDiv(nest.extents[axis], extent);
      if (!joined || !leads(nest, axis))
        continue;
      forEachAccess(nest, [&](int tensor, Expr &offset, const Expr &) {
        if (parts.contains(tensor))
          offset = offset - start * parts.at(tensor).nextStride();
      });
      Shape extents = nest.extents;
      extents[axis] = length * *joined;
      Coordinates axes = axisIndices(extents);
      axes[axis] = axes[axis] + start * *joined;
      nest = normalizeAxes(withAxes(nest, extents, axes));
      return true;
    }
    return false;
  }

  std::vector<Nest> nests;
  std::map<int, Part> parts; ///< By tensor.
  std::vector<Repeat> loops; ///< Outermost first, without their steps.
};

} // namespace

std::set<int> slabTensorsOf(const Nest &nest, const Buffers &buffers) {
  std::set<int> found;
  forEachAccess(nest, [&](int tensor, const Expr &, const Expr &) {
    if (buffers.tensors()[tensor].inSlabs)
      found.insert(tensor);
  });
  return found;
}

Steps planInSlabs(std::vector<Nest> nests, Planner &planner) {
  const int64_t budget = planner.options.slabBytes;
  Offers offers(planner);
  // The deepest slab so far, which is the choice where even one index of its axis is too large.
  std::optional<Slab> outer = Slab(std::move(nests), planner.buffers);
  Slab deepest = *outer;
  Expr bytesPerIndex = outer->wholeBytes();
  auto offerDeepest = [&](const Expr &fits, const Expr &mostBytes) {
    offers.add(deepest.label(), {fits}, 1, [&] { return deepest.plan(planner, mostBytes); });
  };
  while (std::optional<Expr> extent = outer ? outer->nextExtent() : std::nullopt) {
    Expr most = max(floorDiv(budget, max(outer->bytesPerIndex(), 1)), 1);
    Expr count = ceilDiv(*extent, most);
    Expr length = min(ceilDiv(*extent, max(count, 1)), *extent);
    std::optional<Slab> slab = outer->narrowed(count, length, planner.buffers);
    if (!slab)
      break;
    if (deepest.hasLoops())
      offerDeepest(le(bytesPerIndex, budget), budget);
    deepest = std::move(*slab);
    bytesPerIndex = outer->bytesPerIndex();
    if (always(le(bytesPerIndex, budget)))
      break;
    outer = outer->narrowed(*extent, 1, planner.buffers);
  }
  offerDeepest(1, max(bytesPerIndex, budget));
  return std::move(offers).finish();
}

} // namespace fusec
