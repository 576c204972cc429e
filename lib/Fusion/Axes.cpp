// Splitting, joining and dropping axes.
#include "fusec/Fusion/Axes.h"

#include "fusec/Fusion/NestBuilder.h"

#include <algorithm>

namespace fusec {
namespace {

/// Leaves room for the axes that merging two nests and splitting a reduction add.
constexpr size_t maxSplitAxes = 24;

struct Split {
  size_t axis;
  Expr outer, inner;
};

Nest apply(const Nest &nest, const Split &split) {
  Shape extents = nest.extents;
  auto at = static_cast<ptrdiff_t>(split.axis);
  extents[split.axis] = split.inner;
  extents.insert(extents.begin() + at, split.outer);
  Coordinates axes = axisIndices(extents);
  axes[split.axis] = axes[split.axis] * split.inner + axes[split.axis + 1];
  axes.erase(axes.begin() + at + 1);
  return withAxes(nest, extents, axes);
}

std::optional<Split> evenSplit(const Nest &nest, const Expr &axis, const Expr &inner) {
  const Atom *atom = axis.atom();
  if (!atom || atom->family != axisFamily || inner.hasIndices() || inner == 1 ||
      inner.range().min < 0)
    return std::nullopt;
  auto outer = exactDiv(nest.extents[atom->number], inner);
  if (!outer || *outer == 1 || outer->range().min < 0)
    return std::nullopt;
  return Split{static_cast<size_t>(atom->number), *outer, inner};
}

/// Applies the splits that `propose` finds in the nest's atoms until there are none.
Nest splitWhile(Nest nest, std::optional<Split> (*propose)(const Nest &, const Atom &)) {
  while (nest.extents.size() < maxSplitAxes) {
    std::optional<Split> split;
    forEachExpr(nest, [&](const Expr &expr) {
      forEachAtom(expr, [&](const AtomRef &atom) {
        if (!split && atom->hasIndices)
          split = propose(nest, *atom);
      });
    });
    if (!split)
      break;
    nest = apply(nest, *split);
  }
  return nest;
}

std::optional<Split> splitForDivision(const Nest &nest, const Atom &atom) {
  if (atom.kind != AtomKind::FloorDiv && atom.kind != AtomKind::Mod)
    return std::nullopt;
  return evenSplit(nest, atom.operands[0], atom.operands[1]);
}

std::optional<Split> splitForConcatenation(const Nest &nest, const Atom &atom) {
  if (atom.kind != AtomKind::NonNegative)
    return std::nullopt;
  const Expr &difference = atom.operands[0];
  Shape strides = linearStrides(difference, nest.extents.size());
  Coordinates axes = axisIndices(nest.extents);
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (strides[axis] != 1 && strides[axis] != -1)
      continue;
    Expr cut = strides[axis] == 1 ? axes[axis] - difference : difference + axes[axis] + 1;
    constexpr int64_t mostParts = 4;
    auto split = evenSplit(nest, axes[axis], cut);
    if (split && split->outer.range().max <= mostParts)
      return split;
  }
  return std::nullopt;
}

std::vector<AxisSet> iteratedSets(const Nest &nest) {
  std::vector<AxisSet> sets;
  for (const NestOp &op : nest.ops)
    if (AxisSet over = op.combinedAxes())
      sets.push_back(over);
  for (const Sink &sink : nest.sinks)
    sets.push_back(sink.axes);
  return sets;
}

/// The extents of `kept`, and each old axis as its new self, or 0.
std::pair<Shape, Coordinates> keepAxes(const Shape &old, AxisSet kept) {
  Shape extents;
  Coordinates axes(old.size());
  for (size_t axis = 0; axis < old.size(); ++axis) {
    if (has(kept, axis) && old[axis] != 1) {
      axes[axis] = Expr::index(axisFamily, static_cast<int>(extents.size()), old[axis]);
      extents.push_back(old[axis]);
    }
  }
  return {extents, axes};
}

Nest dropUnusedAxes(Nest nest) {
  AxisSet used = 0;
  for (AxisSet set : iteratedSets(nest))
    used |= set;
  auto [extents, axes] = keepAxes(nest.extents, used);
  return extents.size() == nest.extents.size() ? std::move(nest) : withAxes(nest, extents, axes);
}

/// Finds pairs of axes that every expression uses only as `outer * extent(inner) + inner`.
class Joiner {
public:
  explicit Joiner(const Nest &nest) : nest(nest), sets(iteratedSets(nest)) {
    std::set<Expr> seen;
    auto note = [&](const Expr &expr) {
      if (expr.hasIndices() && seen.insert(expr.withConstantTerm(0)).second)
        noteSum(expr);
    };
    forEachExpr(nest, [&](const Expr &expr) {
      note(expr);
      forEachAtom(expr, [&](const AtomRef &atom) { std::ranges::for_each(atom->operands, note); });
    });
  }

  bool joins(size_t outer, size_t inner) const {
    if (outer == inner || has(entangled, outer) || has(entangled, inner))
      return false;
    return std::ranges::all_of(sets,
                               [&](AxisSet set) { return has(set, outer) == has(set, inner); }) &&
           std::ranges::all_of(sums, [&](const Shape &strides) {
             return strides[outer] == strides[inner] * nest.extents[inner];
           });
  }

private:
  void noteSum(const Expr &sum) {
    sums.push_back(linearStrides(sum, nest.extents.size()));
    for (const Term &term : sum.terms())
      if (std::ranges::count_if(term.factors, [](auto &atom) { return atom->hasIndices; }) > 1)
        for (const AtomRef &factor : term.factors)
          if (factor->family == axisFamily)
            entangled |= only(factor->number);
  }

  const Nest &nest;
  std::vector<AxisSet> sets;
  std::vector<Shape> sums;
  AxisSet entangled = 0;
};

std::optional<Nest> joinSomeAxes(const Nest &nest) {
  if (nest.extents.size() < 2)
    return std::nullopt;
  Joiner joiner(nest);
  for (size_t inner = nest.extents.size(); inner-- > 0;) {
    for (size_t outer = nest.extents.size(); outer-- > 0;) {
      if (!joiner.joins(outer, inner))
        continue;
      // The pair only occurs as one sum, so the inner axis can stand for all of it.
      Shape joined = nest.extents;
      joined[inner] = joined[outer] * joined[inner];
      auto [extents, axes] = keepAxes(joined, ~only(outer));
      return withAxes(nest, extents, axes);
    }
  }
  return std::nullopt;
}

} // namespace

Shape linearStrides(const Expr &offset, size_t axisCount) {
  Shape strides(axisCount);
  for (const Term &term : offset.terms()) {
    Term stride{term.coefficient, {}};
    std::vector<const Atom *> varying;
    for (const AtomRef &factor : term.factors) {
      if (factor->hasIndices)
        varying.push_back(factor.get());
      else
        stride.factors.push_back(factor);
    }
    if (varying.size() == 1 && varying[0]->family == axisFamily)
      strides[varying[0]->number] = strides[varying[0]->number] + toExpr(stride);
  }
  return strides;
}

Nest withAxes(const Nest &nest, const Shape &extents, const Coordinates &axes) {
  NestBuilder builder(extents);
  NestCopier(nest, builder, axes).copyAll();
  return std::move(builder).finish();
}

Nest unrolled(const Nest &nest, size_t axis) {
  Shape extents = nest.extents;
  extents[axis] = 1;
  NestBuilder builder(extents);
  for (int64_t point = 0; point < nest.extents[axis].constantTerm(); ++point) {
    Coordinates axes = axisIndices(extents);
    axes[axis] = point;
    NestCopier copy(nest, builder, axes);
    copy.copyOps();
    for (const Sink &sink : nest.sinks)
      if (point == 0 || has(sink.axes, axis))
        builder.addSink(copy(sink));
  }
  return std::move(builder).finish();
}

Nest normalizeAxes(Nest nest) {
  nest = splitWhile(dropUnusedAxes(std::move(nest)), splitForDivision);
  while (auto joined = joinSomeAxes(nest))
    nest = std::move(*joined);
  return nest;
}

Nest splitAtConcatenations(Nest nest) { return splitWhile(std::move(nest), splitForConcatenation); }

} // namespace fusec
