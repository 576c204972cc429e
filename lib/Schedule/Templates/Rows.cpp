// Reductions and scans along the contiguous axis: which template takes which lengths, and streams.
#include "Reductions.h"
#include "RowShape.h"

#include "../Rewrite/Rewrite.h"

#include <algorithm>
#include <bit>

namespace fusec {
namespace {

Tiling streamRows(const NestLayout &layout, const Vectors &vectors) {
  constexpr int blockThreads = 256;
  Expr length = layout.spread(layout.form.inner);
  bool rereads = passCount(layout) > 1;
  // Short steps keep registers few, and blocks many, unless each step waits for the cache.
  bool takesShortSteps =
      rereads ? vectors.lanes > 1 && !layout.hasMinorRowLoads : vectors.lanes >= 8;
  int mostRepeats = vectors.lanes == 1 && !vectors.isFallback ? 8 : (takesShortSteps ? 2 : 4);
  int repeats = std::min(repeatsFor(layout, vectors, layout.pointBudget()), mostRepeats);
  int threads = rereads ? blockThreads : 2 * blockThreads;
  if (vectors.isFallback)
    threads = std::clamp(powerOfTwoAtLeast(atHints(length) / repeats),
                         length.isConstant() ? 1 : warpSize, blockThreads);
  Tiling tiling =
      rowTiling(layout, vectors, {threads, repeats}, vectors.isFallback ? blockThreads : 0);
  tiling.dims[0].loops = true;
  return tiling;
}

/// Where the rows fill the GPU, smaller blocks waste less on their last step and on combining.
Tiling streamManyRows(const NestLayout &layout, const Vectors &vectors) {
  constexpr int manySteps = 4;
  Tiling tiling = streamRows(layout, vectors);
  TileDim &row = tiling.dims[0];
  Expr length = layout.spread(layout.form.inner);
  bool isLong = vectors.isAligned && always(ge(length, manySteps * row.tilePoints()));
  bool isShort = layout.form.sweeps.empty() && always(le(length, 2 * row.tilePoints()));
  if (!isLong && atHints(layout.spread(layout.form.outer)) >= atHints(smCount()))
    row.threads /= isShort ? 4 : 2;
  return tiling;
}

/// What is loaded for each point of a row.
struct RowBytes {
  int own = 0;
  int shared = 0; ///< With other rows.
};

RowBytes rowBytes(const NestLayout &layout) {
  AxisSet inner = layout.form.inner & ~layout.unrolled,
          outer = layout.form.outer & ~layout.unrolled;
  RowBytes bytes;
  for (const NestOp &op : layout.nest.ops)
    if (op.as<nest::Load>() && includes(op.axes, inner))
      ((op.axes & outer) != 0 ? bytes.own : bytes.shared) +=
          byteSize(op.types[0]) * layout.unrolledPoints(op.axes);
  return bytes;
}

/// Narrow weights times a vector would wait for the vector's loads, unless a thread uses each of
/// them for several rows.
void offerRowsTogether(const NestLayout &layout, Offers &offers) {
  constexpr int threadsPerSm = 1024, leastSteps = 2, mostRows = 4, blockThreads = 128;
  const auto [own, shared] = rowBytes(layout);
  const int together =
      std::min<int>(std::bit_floor<unsigned>(own == 0 ? 0 : shared / own), mostRows);
  if (together < 2 || !layout.form.sweeps.empty() || !offers.maySplit)
    return;
  Expr length = layout.spread(layout.form.inner);
  Expr groups = floorDiv(layout.spread(layout.form.outer), together);
  for (const Vectors &vectors : layout.vectors(layout.form.inner, false)) {
    int64_t wanted = atHints(smCount()) * threadsPerSm / std::max<int64_t>(atHints(groups), 1);
    int64_t useful = atHints(length) / (int64_t{vectors.lanes} * leastSteps);
    int64_t share = std::min(std::max<int64_t>(wanted, blockThreads), useful);
    int threads = std::clamp(powerOfTwoAtLeast(share), warpSize, 2 * blockThreads);
    Tiling tiling = rowTiling(layout, vectors, {threads, 1}, blockThreads);
    tiling.dims[0].loops = true;
    tiling.dims[1].repeats = together;
    if (vectors.isAligned)
      offers.add({fmt::format("{} rows to a thread, {}", together, vectors.label),
                  vectors.nest,
                  tiling,
                  {vectors.required},
                  ge(groups, smCount()) && ge(length, warpSize * vectors.lanes)});
  }
}

/// A reduction that is the same for all rows, as a norm's before a matrix, is done once for the
/// rows that a thread holds. All loads are issued before it.
void offerRowsWithSharedReduction(const NestLayout &layout, Offers &offers) {
  constexpr int vectorsPerRow = 2, vectorsPerThread = 8, mostRows = 4;
  constexpr int leastThreads = 128, mostThreads = 512;
  const AxisSet outer = layout.form.outer & ~layout.unrolled;
  const std::optional<int64_t> length = layout.spread(layout.form.inner).constant();
  const std::vector<int> &reductions = layout.form.rowReductions;
  const auto shared = std::ranges::count_if(
      reductions, [&](int number) { return (layout.nest.ops[number].axes & outer) == 0; });
  if (!length || !layout.form.sweeps.empty() || shared == 0 || shared == std::ssize(reductions))
    return;
  const Vectors vectors = layout.vectors(layout.form.inner, false).front();
  const int matrices = std::max(rowBytes(layout).own * vectors.lanes / 16, 1);
  const RowShape shape = shapeRow(divideUp(*length, vectors.lanes), vectorsPerRow, warpSize);
  const int together = std::clamp(vectorsPerThread / (matrices * shape.repeats), 1, mostRows);
  if (!vectors.isAligned || shape.threads > mostThreads)
    return;
  Tiling tiling = rowTiling(layout, vectors, shape, leastThreads);
  tiling.dims[1].repeats = together;
  offers.add({fmt::format("{} rows share a reduction, {}", together, vectors.label),
              vectors.nest,
              tiling,
              {vectors.required}});
}

std::vector<Vectors> rowVectors(const NestLayout &layout) {
  return layout.vectors(layout.form.inner, layout.form.sweeps.empty());
}

/// Rows too few to fill the GPU with a block or a cluster each.
void offerSplitRows(const NestLayout &layout, const Streaming &streaming, int blocksPerRow,
                    Offers &offers) {
  constexpr int mostRows = 2048;
  constexpr int pointsPerPart = 8192;
  constexpr int blocksPerSm = 4;
  Expr length = layout.spread(layout.form.inner);
  Expr rows = layout.spread(layout.form.outer);
  Expr blocks = smCount() * blocksPerSm;
  offerSplit(layout, streaming,
             {.over = layout.form.inner,
              .parts = max(min(ceilDiv(length, pointsPerPart), floorDiv(blocks, max(rows, 1))), 1),
              .capacity = (blocks + mostRows) * layout.unrolledPoints(layout.form.outer),
              .required = le(rows, mostRows),
              .preferred = lt(rows * blocksPerRow, 2 * smCount()) &&
                           ge(length, 4 * blocksPerRow * pointsPerPart)},
             offers);
}

} // namespace

void offerRows(const NestLayout &layout, Offers &offers) {
  Planner &planner = offers.planner;
  Expr length = layout.spread(layout.form.inner);
  Expr rows = layout.spread(layout.form.outer);
  NestLayout online(withOnlineReductions(layout.nest), planner.buffers.tensors());
  Streaming streaming{rowVectors, streamRows};
  bool rereads = passCount(layout) > 1;

  int rowThreads = rereads && length.isConstant() ? 512 : 256;
  int64_t longest = int64_t{rowThreads} *
                    std::max(layout.pointBudget() / layout.unrolledPoints(layout.unrolled), 1);
  if (!rereads && !length.isConstant())
    longest /= 2;
  offerRowsWithSharedReduction(layout, offers);
  if (!rereads)
    offerRowsTogether(layout, offers);
  offerRegisters(layout, longest, offers);
  if (always(le(length, longest)))
    return offerFallback(online, streaming, offers);

  if (rereads) {
    if (!always(offerStashes(online, streaming, offers))) {
      offerSplitRows(online, streaming, 1, offers);
      offerStreams(online, streaming, offers);
    }
  } else {
    const int64_t scanChunk = layout.pointBudget() < 32 ? 2048 : 4096;
    const int cluster = planner.target.hasClusters() && layout.form.sweeps.empty() ? 8 : 1;
    offerChunkedScans(layout, scanChunk, lt(rows, smCount()) && ge(length, 16 * scanChunk), offers);
    offerSplitRows(layout, streaming, cluster, offers);
    for (int blocks = cluster; blocks > 1; blocks /= 4)
      offerStreams(layout, streaming, offers, blocks,
                   le(rows * blocks, 6 * smCount()) && ge(length, blocks * 8192));
    offerStreams(layout, {rowVectors, streamManyRows}, offers);
  }
  offerFallback(online, streaming, offers);
}

} // namespace fusec
