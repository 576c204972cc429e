// Reductions and scans along the contiguous axis. A row stays in registers where it fits.
#include "Reductions.h"

#include "../Rewrite/Rewrite.h"

#include <algorithm>

namespace fusec {
namespace {

constexpr int warpSize = 32;
constexpr int threadsForOneLine = 8;

/// How a row's vectors are dealt out.
struct RowShape {
  int threads = 1;
  int repeats = 1;
};

/// Wastes few lanes, and prefers fewer threads that each have more loads in flight.
RowShape shapeRow(int64_t vectors, int mostRepeats, int leastThreads = threadsForOneLine) {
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

/// Enough rows to make a block of whole warps, and of at least `blockThreads`.
int rowsPerBlock(int rowThreads, int blockThreads) {
  return std::max(blockThreads / rowThreads, 1);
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
      {layout.ordered(layout.form.outer), 1, rowsPerBlock(shape.threads, blockThreads)}};
  tiling.dims[0].peelTo = vectors.peelTo;
  layout.addUnrolled(tiling);
  return tiling;
}

/// The longest rows that variants are made for: the length if it is fixed, else powers of two.
std::vector<int64_t> lengthClasses(const Expr &length, int64_t least, int64_t most) {
  Interval range = length.range();
  std::vector<int64_t> classes;
  for (int64_t limit = least; range.min <= most; limit *= 2) {
    int64_t longest = std::min({limit, most, range.max});
    if (longest >= range.min)
      classes.push_back(longest);
    if (longest == most || longest == range.max)
      break;
  }
  return classes;
}

/// Below this, the peeled points would be much of a row.
constexpr int64_t shortestPeeledRow = 256;

/// Offers rows of up to `longest` points in the registers of one block.
void offerRegisters(const NestLayout &layout, int64_t longest, Offers &offers) {
  Expr length = layout.spread(layout.form.inner);
  Expr rows = layout.spread(layout.form.outer);
  int points = knob("ROW_POINTS", layout.pointBudget());
  // Merging long tuples across threads costs more than loading half lines.
  bool mergesLists =
      std::ranges::any_of(layout.nest.ops, [](const NestOp &op) { return op.types.size() > 3; });
  for (int64_t limit : lengthClasses(length, 32, longest)) {
    bool mayPeel = layout.form.sweeps.empty() && limit >= shortestPeeledRow;
    for (const Vectors &vectors : layout.vectors(layout.form.inner, mayPeel)) {
      int64_t count = divideUp(limit, vectors.lanes);
      int mostRepeats = repeatsFor(layout, vectors, points);
      auto offer = [&](std::string_view kind, int repeats, const Expr &preferred) {
        RowShape shape =
            shapeRow(count, repeats, mergesLists ? threadsForOneLine / 2 : threadsForOneLine);
        Tiling tiling = rowTiling(layout, vectors, shape, 128);
        if (!vectors.peelTo && shape.repeats * vectors.lanes <= 8)
          tiling.dims[1].repeats = std::clamp(repeats / shape.repeats, 1, knob("ROW_ROWS", 2));
        offers.add({fmt::format("{} of up to {} in registers, {}", kind, limit, vectors.label),
                    vectors.nest,
                    tiling,
                    {le(length, limit), vectors.required},
                    preferred});
      };
      // Few rows take as many threads as they can use: only the latency counts.
      constexpr int threadsPerSm = 512;
      Expr areFew = le(rows * count, smCount() * threadsPerSm);
      if (length.isConstant() && mostRepeats > 1 && atHints(areFew) != 0)
        offer("few rows", divideUp(count, threadsPerSm), areFew);
      if (!length.isConstant() || mostRepeats == 1 || !always(areFew))
        offer("rows", mostRepeats, 1);
    }
  }
}

Tiling streamRows(const NestLayout &layout, const Vectors &vectors) {
  constexpr int blockThreads = 256;
  Expr length = layout.spread(layout.form.inner);
  bool rereads = passCount(layout) > 1;
  int mostRepeats = vectors.lanes == 1 && !vectors.isFallback
                        ? 8
                        : knob("STREAM_REPEATS", rereads && vectors.lanes > 1 ? 2 : 4);
  int repeats = std::min(repeatsFor(layout, vectors, layout.pointBudget()), mostRepeats);
  int threads = knob("STREAM_THREADS", rereads ? blockThreads : 2 * blockThreads);
  if (vectors.isFallback)
    threads = std::clamp(powerOfTwoAtLeast(atHints(length) / repeats),
                         length.isConstant() ? 1 : warpSize, blockThreads);
  Tiling tiling =
      rowTiling(layout, vectors, {threads, repeats}, vectors.isFallback ? blockThreads : 0);
  tiling.dims[0].loops = true;
  return tiling;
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

  int rowThreads = rereads && length.isConstant() ? knob("ROW_THREADS", 512) : 256;
  int64_t longest = int64_t{rowThreads} *
                    std::max(layout.pointBudget() / layout.unrolledPoints(layout.unrolled), 1);
  if (!rereads && !length.isConstant())
    longest /= 2;
  offerRegisters(layout, longest, offers);
  if (always(le(length, longest)))
    return offerFallback(online, streaming, offers);

  if (rereads) {
    if (!always(offerStashes(online, streaming, offers))) {
      offerSplitRows(online, streaming, 1, offers);
      offerStreams(online, streaming, offers);
    }
  } else {
    constexpr int64_t scanChunk = 4096;
    const int cluster = planner.target.hasClusters() && layout.form.sweeps.empty() ? 8 : 1;
    offerChunkedScans(layout, scanChunk, lt(rows, smCount()) && ge(length, 16 * scanChunk), offers);
    offerSplitRows(layout, streaming, cluster, offers);
    for (int blocks = cluster; blocks > 1; blocks /= 4)
      offerStreams(layout, streaming, offers, blocks,
                   le(rows * blocks, 6 * smCount()) && ge(length, blocks * 8192));
    offerStreams(layout, streaming, offers);
  }
  offerFallback(online, streaming, offers);
}

namespace {

/// The loads that each row starts with, if two rows' worth fit beside the other resident blocks'.
std::vector<int> loadsToPrefetch(const Nest &nest, const Tiling &tiling, const Target &target) {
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
    bytes += 2 * points * byteSize(op.types[0]);
  }
  return bytes * tiling.minBlocksPerSm <= target.sharedBytesPerBlock() * 3 / 4 ? loads
                                                                               : std::vector<int>();
}

/// Blocks stay resident and walk over the rows, with the side reductions' totals in registers.
Steps planPersistent(const NestLayout &layout, const Vectors &vectors, int64_t limit, int cluster,
                     Planner &planner) {
  constexpr int threadsPerSm = 512;
  int points = std::min(layout.pointBudget(), 16);
  int mostRepeats = repeatsFor(layout, vectors, points);
  RowShape shape = shapeRow(divideUp(limit, int64_t{vectors.lanes} * cluster), mostRepeats);
  Tiling tiling = rowTiling(layout, vectors, shape, 256);
  tiling.sideAxes = layout.form.outer;
  tiling.minBlocksPerSm = std::max(threadsPerSm / tiling.threads(), 1);
  tiling.dims[0].blocks = cluster;
  tiling.dims[0].clustered = cluster > 1;
  TileDim &rows = tiling.dims[1];
  rows.loops = true;
  rows.repeats = std::clamp(mostRepeats / shape.repeats, 1, 2);
  Expr resident = max(floorDiv(smCount() * tiling.minBlocksPerSm, cluster), 1);
  rows.blocks = max(min(rows.tileCount(layout.nest), resident), 1);
  if (*rows.blocks == 1)
    rows.blocks = 2;

  Spill spill{layout.form.sideReductions, layout.form.outer, keptAxes(layout, layout.form.outer),
              max(resident, 2) * limit * layout.unrolledPoints(layout.form.inner)};
  std::vector<Nest> nests = splitAcrossBlocks(vectors.nest, spill, *rows.blocks, planner.buffers);
  if (planner.target.hasAsyncCopy() && vectors.lanes > 1)
    tiling.stashed = loadsToPrefetch(nests[0], tiling, planner.target);
  Variant first = planner.compile({"partial results", nests[0], tiling});
  return planner.followedBy({Choice{{std::move(first)}}}, std::span(nests).subspan(1));
}

} // namespace

void offerRowsWithSideReductions(const NestLayout &layout, Offers &offers) {
  Planner &planner = offers.planner;
  Expr length = layout.spread(layout.form.inner);
  int64_t perBlock =
      int64_t{512} *
      std::max(std::min(layout.pointBudget(), 16) / layout.unrolledPoints(layout.unrolled), 1);
  int64_t longest = perBlock * (planner.target.hasClusters() ? 8 : 1);
  bool hasRows = !layout.ordered(layout.form.outer).empty();
  for (int64_t limit : hasRows ? lengthClasses(length, 64, longest) : std::vector<int64_t>()) {
    for (const Vectors &vectors : layout.vectors(layout.form.inner, false)) {
      int cluster = powerOfTwoAtLeast(divideUp(limit, perBlock));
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
