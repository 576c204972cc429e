// Row shapes, and the classes of length that get variants.
#include "RowShape.h"

#include "../Emit/Staging.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace fusec {
namespace {

std::optional<Vectors> stagedForm(const NestLayout &layout) {
  if (layout.unrolled != 0 || layout.form.outer == 0)
    return std::nullopt;
  Vectors staged{.label = "staged in shared memory", .nest = layout.nest, .isStaged = true};
  const Tiling tiling = rowTiling(layout, staged, {}, 0);
  bool takesAny = false, takesAll = true;
  auto note = [&](const auto &access) {
    if (isStaged(layout.nest, tiling, access))
      takesAny = true;
    else if ((access.axes & layout.form.inner) != 0 && (access.axes & layout.form.outer) != 0)
      takesAll = false;
  };
  for (const NestOp &op : layout.nest.ops)
    if (op.as<nest::Load>())
      note(op);
  std::ranges::for_each(layout.nest.sinks, note);
  staged.isWhollyStaged = takesAll;
  return takesAny ? std::optional(std::move(staged)) : std::nullopt;
}

std::vector<Vectors> formsOf(const NestLayout &layout, OddRows odd) {
  std::vector<Vectors> forms = layout.vectors(layout.form.inner, odd.mayPeel, odd.mostPeeledLanes);
  // Tiny rows of short vectors have too few bytes in flight, unless they are prefetched.
  const bool hasTinyVectors = layout.form.sideReductions.empty() &&
                              areTinyRows(layout.nest, layout.form.inner) &&
                              forms.back().lanes < layout.lanesAlong(layout.contiguous);
  if (!odd.mayStage || (forms.back().isAligned && !hasTinyVectors))
    return forms;
  if (std::optional<Vectors> staged = stagedForm(layout);
      staged && (staged->isWhollyStaged || !forms.back().peelTo))
    forms.back() = std::move(*staged);
  return forms;
}

} // namespace

RowShape shapeRow(int64_t vectors, int mostRepeats, int leastThreads) {
  RowShape best;
  double leastCost = 0;
  for (int threads = std::min(powerOfTwoAtLeast(vectors), leastThreads); threads <= 1024;
       threads += std::min(threads, warpSize)) {
    int repeats = divideUp(std::max<int64_t>(vectors, 1), threads);
    double cost = threads * (repeats + 0.5);
    if ((repeats <= mostRepeats || threads == 1024) && (leastCost == 0 || cost < leastCost)) {
      best = {threads, repeats};
      leastCost = cost;
    }
  }
  return best;
}

int repeatsFor(const NestLayout &layout, const Vectors &vectors, int points) {
  constexpr int mostRepeats = 16;
  return std::clamp(points / (vectors.lanes * layout.unrolledPoints(layout.unrolled)), 1,
                    mostRepeats);
}

Tiling rowTiling(const NestLayout &layout, const Vectors &vectors, RowShape shape,
                 int blockThreads) {
  Tiling tiling = vectors.tiling();
  tiling.dims = {
      {layout.ordered(layout.form.inner), vectors.lanes, shape.threads, shape.repeats, 1},
      {layout.ordered(layout.form.outer), 1, std::max(blockThreads / shape.threads, 1)}};
  tiling.dims[0].peelTo = vectors.peelTo;
  tiling.dims[0].hasMargin = vectors.peelTo && layout.hasMinorRowLoads;
  layout.addUnrolled(tiling);
  return tiling;
}

std::vector<RowClass> rowClasses(const NestLayout &layout, int64_t least, int64_t most,
                                 const std::function<OddRows(int64_t)> &oddRows,
                                 const Eighths &between) {
  Interval range = layout.spread(layout.form.inner).range();
  std::vector<RowClass> classes;
  int64_t covered = -1;
  for (int64_t limit = least; range.min <= most; limit *= 2) {
    int64_t longest = std::min({limit, most, range.max});
    if (longest < range.min)
      continue;
    for (const Vectors &vectors : formsOf(layout, oddRows(longest))) {
      int64_t shortest = covered + 1;
      auto add = [&](int64_t length, const Vectors &form) {
        classes.push_back({std::exchange(shortest, length + 1), length, form});
      };
      for (int eighths : between(limit, vectors.isAligned))
        if (int64_t part = limit / 8 * eighths;
            limit > least && range.min <= part && part < longest)
          add(part, vectors.isAligned ? vectors : formsOf(layout, oddRows(part)).back());
      add(longest, vectors);
    }
    covered = longest;
    if (longest == most || longest == range.max)
      break;
  }
  return classes;
}

} // namespace fusec
