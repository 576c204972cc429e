// Row shapes, and the classes of length that get variants.
#include "RowShape.h"

#include <algorithm>
#include <bit>

namespace fusec {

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
                                 int64_t shortestPeeled, const Eighths &between) {
  Interval range = layout.spread(layout.form.inner).range();
  std::vector<RowClass> classes;
  for (int64_t limit = least; range.min <= most; limit *= 2) {
    int64_t longest = std::min({limit, most, range.max});
    if (longest < range.min)
      continue;
    auto formsFor = [&](int64_t length) {
      return layout.vectors(layout.form.inner, length >= shortestPeeled);
    };
    for (const Vectors &vectors : formsFor(longest)) {
      for (int eighths : between(limit, vectors.isAligned))
        if (int64_t part = limit / 8 * eighths;
            limit > least && range.min <= part && part < longest)
          classes.push_back({part, vectors.isAligned ? vectors : formsFor(part).back()});
      classes.push_back({longest, vectors});
    }
    if (longest == most || longest == range.max)
      break;
  }
  return classes;
}

} // namespace fusec
