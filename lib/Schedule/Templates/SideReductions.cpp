// Rows with reductions across them on the side, as in the gradients of a norm's weights.
#include "Reductions.h"
#include "ResidentRows.h"

#include "../Emit/Staging.h"
#include "../Rewrite/Rewrite.h"

#include <algorithm>

namespace fusec {
namespace {

/// If there is room, fetches the loads that each row starts with an iteration ahead.
void addPrefetch(const Nest &nest, const Target &target, Tiling &tiling) {
  std::vector<int> loads;
  int bytes = 0;
  for (int number = 0; number < static_cast<int>(nest.ops.size()); ++number) {
    const NestOp &op = nest.ops[number];
    if (!op.as<nest::Load>() || !inputsOf(op).empty() || (op.axes & tiling.sideAxes) == 0)
      continue;
    if (!isStaged(nest, tiling, op))
      loads.push_back(number);
    int points = tiling.threads();
    for (const TileDim &dim : tiling.dims)
      points *= (dim.axisSet() & op.axes) != 0 ? dim.lanes * dim.repeats : 1;
    bytes += points * byteSize(op.types[0]);
  }
  int room = target.sharedBytesPerBlock() * 3 / 4 / tiling.minBlocksPerSm;
  // In a block of several warps, the others hide the wait of the one that has the peeled points.
  tiling.queuesShortLoads =
      !tiling.dims[0].peelTo || tiling.threads() == warpSize || tiling.clusterSize() > 1;
  if (bytes * prefetchStages <= room)
    tiling.stashed = loads;
}

/// The fewer columns a thread has, the more rows it adds up, and the more registers it has to
/// spare. Sums of narrow data lose less than their rounding does.
bool needsCompensation(const NestLayout &layout, const Tiling &tiling) {
  constexpr int mostBytes = 32;
  const TileDim &row = tiling.dims[0];
  const int columns = row.lanes * row.repeats * layout.unrolledPoints(layout.form.inner);
  const int bytes = layout.major.empty() ? 0 : byteSize(layout.major[0].type);
  return bytes >= 4 && columns * bytes <= mostBytes;
}

/// Blocks stay resident and walk over the rows, with the side reductions' totals in registers.
Steps planPersistent(const NestLayout &layout, const RowClass &rowClass, Planner &planner) {
  const Vectors &vectors = rowClass.vectors;
  const int64_t limit = rowClass.longest;
  Tiling tiling = residentTiling(layout, rowClass);
  tiling.sideAxes = layout.form.outer;
  tiling.compensates = needsCompensation(layout, tiling);
  // Placed around another kernel's blocks, some clusters would find no room until others end.
  tiling.mayLaunchEarly = tiling.clusterSize() == 1;
  TileDim &rows = tiling.dims[1];
  rows.loops = true;
  const Expr resident = residentTiles(tiling);
  const int step = tileStep(tiling);
  rows.blocks =
      step * max(min(ceilDiv(rows.tileCount(layout.nest), step), floorDiv(resident, step)), 1);

  Spill spill{layout.form.sideReductions, layout.form.outer, keptAxes(layout, layout.form.outer),
              max(resident, step) * limit * layout.unrolledPoints(layout.form.inner)};
  std::vector<Nest> nests = splitAcrossBlocks(vectors.nest, spill, *rows.blocks, planner.buffers);
  if (planner.target.hasAsyncCopy() && (vectors.lanes > 1 || vectors.isWhollyStaged ||
                                        tiling.dims[0].repeats <= mostPrefetchedScalars))
    addPrefetch(nests[0], planner.target, tiling);
  Variant first = planner.compile({"partial results", nests[0], tiling});
  return planner.followedBy({Choice{{std::move(first)}}}, std::span(nests).subspan(1));
}

} // namespace

void offerRowsWithSideReductions(const NestLayout &layout, Offers &offers) {
  constexpr int64_t longestStaged = 512;
  Planner &planner = offers.planner;
  Expr length = layout.spread(layout.form.inner);
  int64_t perBlock = longestInOneBlock(layout);
  int64_t longest = perBlock * (planner.target.hasClusters() ? 8 : 1);
  bool hasRows = !layout.ordered(layout.form.outer).empty();
  bool mayPeel = layout.ordered(layout.form.outer).size() == 1 && layout.pointBudget() >= 16;
  // An idle lane takes as long as a busy one, and a cluster's rows are bound by that time.
  auto between = [&](int64_t power, bool isAligned) -> std::vector<int> {
    if (power > perBlock && power <= 4 * perBlock)
      return {5, 6, 7};
    if (isAligned)
      return power > 512 && power <= perBlock ? std::vector{6} : std::vector<int>();
    return power < longest ? std::vector{5, 6} : std::vector{6};
  };
  if (hasRows) {
    auto oddRows = [&](int64_t limit) {
      // Blocks come in sets, one for each place in a vector where a row may start. Small sets
      // fill the GPU more evenly, and short vectors leave fewer points to peel.
      return OddRows{.mayStage = limit <= longestStaged && planner.target.hasAsyncCopy(),
                     .mayPeel = mayPeel && limit >= longestStaged,
                     .mostPeeledLanes = 4};
    };
    for (const RowClass &rows : rowClasses(layout, 32, longest, oddRows, between))
      offers.add(fmt::format("persistent rows of up to {}, {}", rows.longest, rows.vectors.label),
                 {ge(length, rows.shortest), le(length, rows.longest), rows.vectors.required}, 1,
                 [&] { return planPersistent(layout, rows, planner); });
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
