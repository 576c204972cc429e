// Rows with reductions across them on the side, as in the gradients of a norm's weights.
#include "Reductions.h"
#include "RowShape.h"

#include "../Rewrite/Rewrite.h"

#include <algorithm>

namespace fusec {
namespace {

constexpr int mostPrefetchedScalars = 12;

/// Stashes the loads that each row starts with, as many rows ahead as there is room for.
void addPrefetch(const Nest &nest, const Target &target, Tiling &tiling) {
  // A peeled row takes longer to start.
  const int mostStages = tiling.dims[0].peelTo ? 3 : 2;
  std::vector<int> loads;
  int bytes = 0;
  for (int number = 0; number < static_cast<int>(nest.ops.size()); ++number) {
    const NestOp &op = nest.ops[number];
    if (!op.as<nest::Load>() || !inputsOf(op).empty() || (op.axes & tiling.sideAxes) == 0)
      continue;
    loads.push_back(number);
    int points = tiling.threads();
    for (const TileDim &dim : tiling.dims)
      points *= (dim.axisSet() & op.axes) != 0 ? dim.lanes * dim.repeats : 1;
    bytes += points * byteSize(op.types[0]);
  }
  int room = target.sharedBytesPerBlock() * 3 / 4 / tiling.minBlocksPerSm;
  tiling.stages = std::min(room / std::max(bytes, 1), mostStages);
  // In a block of several warps, the others hide the wait of the one that has the peeled points.
  tiling.queuesShortLoads =
      !tiling.dims[0].peelTo || tiling.threads() == warpSize || tiling.clusterSize() > 1;
  if (tiling.stages > 1)
    tiling.stashed = loads;
}

/// A multiprocessor's registers hold so many blocks whose threads have so many points.
struct Budget {
  int points, blockThreads, blocks;
};

Tiling residentTiling(const NestLayout &layout, const Vectors &vectors, int64_t share,
                      Budget budget) {
  int mostRepeats = repeatsFor(layout, vectors, budget.points);
  int leastThreads = vectors.peelTo ? warpSize : threadsForOneLine;
  // Short rows of scalars spread over more threads, which leaves registers for the prefetch.
  if (vectors.lanes == 1 && share >= 64)
    leastThreads *= 2;
  int mostAlongRow = share > 512 ? mostRepeats : std::min(mostRepeats, mostPrefetchedScalars);
  RowShape shape = shapeRow(divideUp(share, vectors.lanes), mostAlongRow, leastThreads);
  Tiling tiling = rowTiling(layout, vectors, shape, vectors.peelTo ? 0 : budget.blockThreads);
  tiling.minBlocksPerSm = std::max(budget.blocks * budget.blockThreads / tiling.threads(), 1);
  tiling.dims[1].repeats = vectors.peelTo ? 1 : std::clamp(mostRepeats / shape.repeats, 1, 2);
  return tiling;
}

/// A peeled or clustered row takes about the same time in any shape, so the best holds most rows.
Tiling chooseResident(const NestLayout &layout, const Vectors &vectors, int64_t limit,
                      int cluster) {
  const int64_t share = divideUp(limit, cluster);
  Tiling usual =
      residentTiling(layout, vectors, share, {std::min(layout.pointBudget(), 16), 256, 2});
  if (vectors.lanes == 1 || layout.pointBudget() < 24 || (!vectors.peelTo && cluster == 1))
    return usual;
  Tiling wide = residentTiling(layout, vectors, share, {24, 128, 3});
  auto rowsHeld = [](const Tiling &t) { return t.minBlocksPerSm * t.dims[1].tilePoints(); };
  return rowsHeld(wide) > rowsHeld(usual) ? wide : usual;
}

/// Blocks stay resident and walk over the rows, with the side reductions' totals in registers.
Steps planPersistent(const NestLayout &layout, const Vectors &vectors, int64_t limit, int cluster,
                     Planner &planner) {
  Tiling tiling = chooseResident(layout, vectors, limit, cluster);
  tiling.sideAxes = layout.form.outer;
  tiling.dims[0].blocks = cluster;
  tiling.dims[0].clustered = cluster > 1;
  TileDim &rows = tiling.dims[1];
  rows.loops = true;
  // A cluster cannot span groups of multiprocessors, and leaves some of each unused.
  Expr usable = cluster > 2 ? floorDiv(smCount() * 10, 11) : smCount();
  Expr resident = floorDiv(usable * tiling.minBlocksPerSm, cluster);
  // Rows that are a multiple of the lanes apart start alike, and keep each column in one thread.
  int step = vectors.peelTo ? vectors.lanes : 2;
  rows.blocks =
      step * max(min(ceilDiv(rows.tileCount(layout.nest), step), floorDiv(resident, step)), 1);

  Spill spill{layout.form.sideReductions, layout.form.outer, keptAxes(layout, layout.form.outer),
              max(resident, step) * limit * layout.unrolledPoints(layout.form.inner)};
  std::vector<Nest> nests = splitAcrossBlocks(vectors.nest, spill, *rows.blocks, planner.buffers);
  if (planner.target.hasAsyncCopy() &&
      (vectors.lanes > 1 || tiling.dims[0].repeats <= mostPrefetchedScalars))
    addPrefetch(nests[0], planner.target, tiling);
  Variant first = planner.compile({"partial results", nests[0], tiling});
  return planner.followedBy({Choice{{std::move(first)}}}, std::span(nests).subspan(1));
}

} // namespace

void offerRowsWithSideReductions(const NestLayout &layout, Offers &offers) {
  constexpr int64_t shortestPeeled = 512;
  Planner &planner = offers.planner;
  Expr length = layout.spread(layout.form.inner);
  int64_t perBlock =
      int64_t{512} *
      std::max(std::min(layout.pointBudget(), 16) / layout.unrolledPoints(layout.unrolled), 1);
  int64_t longest = perBlock * (planner.target.hasClusters() ? 8 : 1);
  bool hasRows = !layout.ordered(layout.form.outer).empty();
  bool mayPeel = layout.ordered(layout.form.outer).size() == 1 && layout.pointBudget() >= 16;
  // An idle lane takes as long as a busy one, and a cluster's rows are bound by that time.
  auto between = [&](int64_t power, bool isAligned) -> std::vector<int> {
    if (power > perBlock && power <= 4 * perBlock)
      return isAligned ? std::vector{5, 6} : std::vector{5, 6, 7};
    if (isAligned)
      return {};
    return power < longest ? std::vector{5, 6} : std::vector{6};
  };
  if (hasRows) {
    for (const auto &[limit, vectors] :
         rowClasses(layout, 32, longest, mayPeel ? shortestPeeled : Interval::infinity, between)) {
      // Other sizes than powers of two leave more multiprocessors unused.
      // Two smaller blocks to a multiprocessor take turns at waiting for their clusters.
      int cluster =
          limit <= perBlock ? 1 : std::min(powerOfTwoAtLeast(divideUp(limit, perBlock / 2)), 8);
      offers.add(fmt::format("persistent rows of up to {}, {}", limit, vectors.label),
                 {le(length, limit), vectors.required}, 1,
                 [&] { return planPersistent(layout, vectors, limit, cluster, planner); });
    }
  }
  offers.add("rows, then columns", {}, 1, [&] {
    Spill spill{layout.form.rowReductions, layout.form.inner, keptAxes(layout, layout.form.inner),
                layout.nest.size(layout.form.outer)};
    Steps steps;
    for (const Nest &part : cutAfter(layout.nest, spill, planner.buffers))
      std::ranges::move(planner.plan(part, {.isFallback = true}), std::back_inserter(steps));
    return steps;
  });
}

} // namespace fusec
