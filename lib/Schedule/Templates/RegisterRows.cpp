// Rows that one block holds in its registers, with a variant for each class of length.
#include "Reductions.h"
#include "RowShape.h"

#include "../Emit/Staging.h"

#include <algorithm>

namespace fusec {
namespace {

/// Unaligned rows cost more for each idle lane, and short ones, of scalars, most.
std::vector<int> eighthsInRegisters(int64_t power, bool isAligned) {
  if (isAligned)
    return {};
  return power <= 128 ? std::vector{5, 6} : std::vector{6};
}

/// Merging long tuples across threads costs more than loading half lines.
bool mergesLists(const NestLayout &layout) {
  return std::ranges::any_of(layout.nest.ops, [](const NestOp &op) { return op.types.size() > 3; });
}

Tiling registerTiling(const NestLayout &layout, const RowClass &rows, int mostRepeats) {
  const Vectors &vectors = rows.vectors;
  int leastThreads = threadsForOneLine;
  if (vectors.isWhollyStaged && areTinyRows(layout.nest, layout.form.inner))
    leastThreads /= 4;
  else if (vectors.isStaged || mergesLists(layout))
    leastThreads /= 2;
  // Spread wider, a row of scalars leaves room for a second in each thread.
  else if (vectors.lanes == 1 && !vectors.isAligned && rows.longest > 64)
    leastThreads *= 2;
  RowShape shape = shapeRow(divideUp(rows.longest, vectors.lanes), mostRepeats, leastThreads);
  Tiling tiling = rowTiling(layout, vectors, shape, 128);
  if (vectors.lanes == 1)
    tiling.dims[0].leastExtent = rows.shortest;

  // What all rows share is loaded point by point, once for all of a thread's rows.
  if (vectors.isStaged)
    tiling.dims[1].repeats =
        std::clamp(2 * layout.pointBudget() / shape.repeats, 1, layout.hasMinorRowLoads ? 4 : 2);
  else if (!vectors.peelTo && shape.repeats * vectors.lanes <= 8)
    tiling.dims[1].repeats = std::clamp(mostRepeats / shape.repeats, 1, 2);
  // What all rows share would take the registers of a third block, which short or odd rows need.
  bool mayIdle = vectors.peelTo || !layout.spread(layout.form.inner).isConstant();
  if (layout.hasMinorRowLoads && vectors.lanes > 1 && mayIdle && tiling.threads() > 192 &&
      tiling.threads() <= 256)
    tiling.minBlocksPerSm = 3;
  return tiling;
}

Candidate inRegisters(const NestLayout &layout, std::string_view kind, const RowClass &rows,
                      int mostRepeats) {
  const Expr length = layout.spread(layout.form.inner);
  const Tiling tiling = registerTiling(layout, rows, mostRepeats);
  return {
      fmt::format("{} of up to {} in registers, {}", kind, rows.longest, rows.vectors.label),
      rows.vectors.nest,
      tiling,
      {ge(length, tiling.dims[0].leastExtent), le(length, rows.longest), rows.vectors.required}};
}

} // namespace

void offerRegisters(const NestLayout &layout, int64_t longest, Offers &offers) {
  constexpr int64_t longestStaged = 256;
  Expr length = layout.spread(layout.form.inner);
  Expr rows = layout.spread(layout.form.outer);
  // A gathered row waits for memory twice, which more threads hide better than longer ones.
  bool gathers = std::ranges::any_of(
      layout.major, [](const Access &access) { return !coordinatesIn(access.offset).empty(); });
  int points = gathers && length.range().max <= longest / 2 ? layout.pointBudget() / 2
                                                            : layout.pointBudget();
  // The length hardly matters to one block's worth of rows.
  int64_t shortest = rows.range().max <= 4 || !offers.maySplit ? longest : offers.shortestRow;
  auto oddRows = [&](int64_t limit) {
    return OddRows{.mayStage = limit <= longestStaged && offers.planner.target.hasAsyncCopy(),
                   .mayPeel = limit >= shortestPeeledRow && layout.form.sweeps.empty()};
  };
  for (const RowClass &rowClass :
       rowClasses(layout, shortest, longest, oddRows, eighthsInRegisters)) {
    if (length.isConstant()) {
      // Few rows take as many threads as they can use, and no detour: only the latency counts.
      constexpr int threadsPerSm = 512;
      RowClass direct = rowClass;
      if (direct.vectors.isStaged)
        direct.vectors = layout.vectors(layout.form.inner, oddRows(direct.longest).mayPeel).back();
      int64_t count = divideUp(direct.longest, direct.vectors.lanes);
      Expr areFew = le(rows * count, smCount() * threadsPerSm);
      if (repeatsFor(layout, direct.vectors, points) > 1 && atHints(areFew) != 0) {
        Candidate few = inRegisters(layout, "few rows", direct, divideUp(count, threadsPerSm));
        few.preferred = areFew;
        offers.add(few);
        if (always(areFew))
          continue;
      }
    }
    offers.add(inRegisters(layout, "rows", rowClass, repeatsFor(layout, rowClass.vectors, points)));
  }
}

} // namespace fusec
