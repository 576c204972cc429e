// Scatters that accumulate narrow floats in f32. An atomic on the tensor itself would round after
// each update, so a sum of ones would stop at 256 in bf16.
//
// The atomics go to an f32 copy instead: of the whole tensor if the updates are many, and otherwise
// of the picked elements alone, which takes a sort of the indices to find the duplicates.
#include "Selection.h"

#include <algorithm>

namespace fusec {
namespace {

/// A tensor is copied whole if it has no more elements than this, or than so many for each update.
constexpr int64_t smallTensor = 1 << 16;
constexpr int64_t elementsPerUpdate = 4;

/// Whether `x` is one number repeated, so that all of it has to be written anyway.
bool isFill(const Val &x) {
  const Builder &builder = x.trace().builder;
  Value source = x.node();
  while (builder[source].as<prim::Reindex>())
    source = builder[source].operands[0];
  return builder[source].as<prim::Constant>() != nullptr;
}

} // namespace

Val Selection::accumulate(const Val &base, const Val &updates,
                          std::optional<Combiner> combiner) const {
  bool rounds = combiner == Combiner::Sum || combiner == Combiner::Product;
  if (!rounds || always(le(pickCount(), 1)))
    return write(base, cast(updates, base.type()), combiner);
  return mergeInOpmath(base, updates,
                       [&](const Selection &places, const Val &start, const Val &values) {
                         return places.write(start, values, combiner);
                       });
}

Val Selection::mergeInOpmath(const Val &base, const Val &updates, const Merge &merge) const {
  if (!isNarrowFloat(base.type()))
    return merge(*this, base, updates);
  Val wide = expand(widen(updates), extents);
  if (isAlwaysEmpty(wide) || isAlwaysEmpty(base))
    return base;
  Expr isCheap = le(base.numel(), max(elementsPerUpdate * wide.numel(), smallTensor));
  if (always(isCheap) || (isFill(base) && atHints(isCheap)))
    return narrowTo(merge(*this, widen(base), wide), base.type());

  Expr choices = 1;
  bool picksWholeSlices = true;
  for (const auto &[extent, axis, index] : places) {
    if (index.isDefined())
      choices = choices * extent;
    else
      picksWholeSlices &= extents[axis] == extent;
  }
  Expr mostChoices = elementsPerUpdate * pickCount(), isDense = le(choices, mostChoices);
  if (!picksWholeSlices || !atHints(isDense))
    return mergeIntoPicked(base, wide, merge);

  // Both ways are emitted, and the sizes at launch leave one of them empty. A minimum empties it,
  // since the workspace's size would ignore a factor of 0.
  Val merged = mergeIntoAllIf(isDense, mostChoices, base, wide, merge);
  Selection sparse = firstPicks(choices * gt(choices, mostChoices));
  return sparse.mergeIntoPicked(merged, sparse.cutToFit(wide), merge);
}

Expr Selection::pickCount() const {
  return product(std::span(extents).subspan(firstPicking, pickingCount));
}

Val Selection::isWritten() const { return Grid(*trace, {}).holds(1) & mask & isInRange; }

/// This selection with at most `count` entries along its first picking axis.
Selection Selection::firstPicks(const Expr &count) const {
  Selection part = *this;
  part.extents[firstPicking] = min(extents[firstPicking], count);
  for (Place &place : part.places)
    if (place.index.isDefined())
      place.index = part.cutToFit(place.index);
  part.mask = part.cutToFit(mask);
  part.isInRange = part.cutToFit(isInRange);
  return part;
}

/// Cuts `x`, which broadcasts to the whole selection, down to this result of `firstPicks`.
Val Selection::cutToFit(const Val &x) const {
  int axis = firstPicking - (int(extents.size()) - x.rank());
  return axis < 0 || x.size(axis) == 1 ? x : slice(x, axis, 0, extents[firstPicking]);
}

/// For each update, the first that goes to the same element. The picking axes are one last axis.
Val Selection::firstDuplicates() const {
  Val keys = inOneLine(destinationKeys(isWritten()));
  int last = keys.rank() - 1;
  Val order = argSort(keys);
  return takeAlong(order, last, trace->call("searchsorted", {takeAlong(keys, last, order), keys}));
}

/// Gathers an element for each update, merges each update into that of its first duplicate, and
/// writes those back.
Val Selection::mergeIntoPicked(const Val &base, const Val &updates, const Merge &merge) const {
  Val line = firstDuplicates();
  int last = line.rank() - 1;
  auto restored = [&](const Val &x) {
    Val moved = moveAxis(x, last, firstPicking);
    Shape shape = moved.shape();
    auto picking = std::span(extents).subspan(firstPicking, pickingCount);
    shape.insert(shape.erase(shape.begin() + firstPicking), picking.begin(), picking.end());
    return reshape(moved, shape);
  };
  Val picked = moveAxis(inOneLine(widen(read(base))), last, firstPicking);
  std::vector<Place> slots;
  for (int axis = 0; axis <= last; ++axis)
    slots.push_back({picked.size(axis), axis < firstPicking ? axis : axis + pickingCount - 1,
                     axis == firstPicking ? restored(line) : Val()});
  Selection firsts(picked, extents, slots, firstPicking, pickingCount, Bounds::Trusted,
                   isWritten());
  Val merged = reshape(merge(firsts, picked, updates), extents);

  Val isFirst = restored(eq(line, iota(*trace, line.shape(), last)));
  Grid grid(*trace, extents);
  return grid.scatter(base, coordinates(grid), cast(merged, base.type()), {},
                      isFirst & isWritten());
}

/// Merges into a copy of the whole tensor, or does nothing, as `condition` says. If it holds, no
/// indexed axis is longer than `longest`.
Val Selection::mergeIntoAllIf(const Expr &condition, const Expr &longest, const Val &base,
                              const Val &updates, const Merge &merge) const {
  Selection part = firstPicks(extents[firstPicking] * condition);
  auto indexed =
      std::ranges::find_if(part.places, [](const Place &place) { return place.index.isDefined(); });
  indexed->extent = min(indexed->extent, longest * condition);
  Val start = widen(slice(base, int(indexed - part.places.begin()), 0, indexed->extent));
  Val merged = merge(part, start, part.cutToFit(updates));
  Grid grid(*trace, start.shape());
  return grid.scatter(base, grid.coordinates(), cast(merged, base.type()));
}

} // namespace fusec
