// A row takes about the same time in any shape, so the GPU must hold enough of them at once. More
// than that only adds partial results.
#include "ResidentRows.h"

#include "fusec/Kernel/Target.h"

#include <algorithm>

namespace fusec {
namespace {

constexpr int usualPoints = 16, morePoints = 24, mostPoints = 32;

/// A multiprocessor's registers hold so many blocks whose threads have so many points.
struct Budget {
  int points, blockThreads, blocks;
};

/// Each column's totals and operands stay in registers, and each load's values while the threads
/// combine their results.
int registerBytesPerPoint(const NestLayout &layout) {
  int bytes = 0;
  for (const NestOp &op : layout.nest.ops) {
    const bool isPacked = op.as<nest::Load>() && (op.axes & layout.form.outer) == 0;
    if ((op.as<nest::Load>() && (op.axes & layout.form.inner) != 0) ||
        op.combinedAxes() == layout.form.outer)
      for (DType type : op.types)
        bytes += isPacked ? byteSize(type) : std::max(byteSize(type), 4);
  }
  return bytes;
}

bool fitsRegisters(const NestLayout &layout, int points) {
  constexpr int registersForPoints = 144;
  return points * registerBytesPerPoint(layout) <= 4 * registersForPoints;
}

RowShape shapeShare(const NestLayout &layout, const Vectors &vectors, int64_t share, int points) {
  const int64_t count = divideUp(share, vectors.lanes);
  int mostRepeats = repeatsFor(layout, vectors, points);
  if (vectors.isWhollyStaged)
    return shapeRow(count, mostRepeats, threadsForOneLine / 2);
  int leastThreads = vectors.peelTo ? warpSize : threadsForOneLine;
  // Short rows of scalars spread over more threads, which leaves registers for the prefetch.
  if (vectors.lanes == 1 && share >= 64)
    leastThreads *= 2;
  if (share <= 512)
    mostRepeats = std::min(mostRepeats, mostPrefetchedScalars);
  // Whatever lanes are left idle, fewer threads leave room for more rows.
  if (points == mostPoints && count > warpSize) {
    int threads = divideUp(count, int64_t{mostRepeats} * warpSize) * warpSize;
    return {threads, divideUp(count, threads)};
  }
  return shapeRow(count, mostRepeats, leastThreads);
}

Tiling tilingWithin(const NestLayout &layout, const RowClass &rows, int cluster, Budget budget) {
  const Vectors &vectors = rows.vectors;
  const RowShape shape =
      shapeShare(layout, vectors, divideUp(rows.longest, cluster), budget.points);
  Tiling tiling = rowTiling(layout, vectors, shape, vectors.peelTo ? 0 : budget.blockThreads);
  tiling.minBlocksPerSm = std::max(budget.blocks * budget.blockThreads / tiling.threads(), 1);
  tiling.dims[0].blocks = cluster;
  tiling.dims[0].clustered = cluster > 1;
  tiling.dims[0].leastExtent = rows.shortest;
  // A second row shares the first's totals, and a staged one needs no registers to be prefetched.
  int mostRepeats = repeatsFor(layout, vectors, budget.points);
  if (vectors.isWhollyStaged && fitsRegisters(layout, 2 * budget.points))
    mostRepeats += mostRepeats / 2;
  tiling.dims[1].repeats = vectors.peelTo ? 1 : std::clamp(mostRepeats / shape.repeats, 1, 2);
  return tiling;
}

int64_t pointsHeld(const Tiling &tiling, int64_t length) {
  const int step = tileStep(tiling);
  return atHints(residentTiles(tiling)) / step * step * tiling.dims[1].tilePoints() * length;
}

} // namespace

int64_t longestInOneBlock(const NestLayout &layout) {
  const int points = std::min(layout.pointBudget(), usualPoints);
  return int64_t{512} * std::max(points / layout.unrolledPoints(layout.unrolled), 1);
}

Tiling residentTiling(const NestLayout &layout, const RowClass &rows) {
  constexpr int enoughPointsPerSm = 6000;
  const int64_t shortest = std::max(rows.shortest, layout.spread(layout.form.inner).range().min);
  const int64_t typical = (shortest + rows.longest) / 2;
  const int64_t perBlock = longestInOneBlock(layout);
  // Other sizes than powers of two leave more multiprocessors unused.
  auto clusterFor = [&](int64_t share, int most) {
    return rows.longest <= perBlock
               ? 1
               : std::min(powerOfTwoAtLeast(divideUp(rows.longest, share)), most);
  };
  // Two smaller blocks to a multiprocessor take turns at waiting for their clusters.
  const int cluster = clusterFor(perBlock / 2, 8);
  Tiling best =
      tilingWithin(layout, rows, cluster, {std::min(layout.pointBudget(), usualPoints), 256, 2});
  if (rows.vectors.lanes == 1)
    return best;
  for (const auto &[points, blocks] :
       {std::pair{morePoints, cluster}, {mostPoints, clusterFor(perBlock * 3 / 4, 16)}}) {
    const int64_t held = pointsHeld(best, typical);
    if (held >= enoughPointsPerSm * atHints(smCount()) || points > layout.pointBudget() ||
        !fitsRegisters(layout, points))
      break;
    if (Tiling next = tilingWithin(layout, rows, blocks, {points, 128, 3});
        pointsHeld(next, typical) > held)
      best = std::move(next);
  }
  return best;
}

Expr residentTiles(const Tiling &tiling) {
  // A cluster cannot span groups of multiprocessors, and leaves some of each unused.
  const int cluster = tiling.clusterSize();
  const int unusedElevenths = cluster <= 2 ? 0 : (cluster <= 8 ? 1 : 2);
  const Expr usable = floorDiv(smCount() * (11 - unusedElevenths), 11);
  return floorDiv(usable * tiling.minBlocksPerSm, cluster);
}

int tileStep(const Tiling &tiling) {
  // Rows that are a multiple of the lanes apart start alike, and keep each column in one thread.
  return tiling.dims[0].peelTo ? tiling.dims[0].lanes : 2;
}

} // namespace fusec
