// Reductions and scans across the contiguous axis, which the vectors then run along.
#include "Reductions.h"

#include "../Rewrite/Rewrite.h"

#include <algorithm>
#include <numeric>

namespace fusec {
namespace {

constexpr int blockThreads = 256;
/// With 16-byte vectors these read whole cache lines, and a warp's worth of them.
constexpr int narrowThreads = 8;
constexpr int wideThreads = 32;
/// From here on, one thread's running sum of a column would round more than eager does.
constexpr int tall = 512;

/// At most `mostThreads` side by side, and the rest of a block along the reduced axes.
Tiling columnTiling(const NestLayout &layout, const Vectors &vectors, int mostThreads) {
  Expr columns = layout.spread(layout.form.outer);
  if (vectors.lanes == 1)
    mostThreads = std::max(mostThreads, wideThreads);
  int threads =
      std::min(mostThreads, powerOfTwoAtLeast(ceilDiv(columns, vectors.lanes).range().max));
  int points = vectors.lanes * layout.unrolledPoints(layout.unrolled);
  int repeats = std::clamp(layout.pointBudget() / points, 1, 4);

  Tiling tiling = vectors.tiling();
  tiling.dims = {{layout.ordered(layout.form.outer), vectors.lanes, threads},
                 {layout.ordered(layout.form.inner), 1, blockThreads / threads, repeats, 1, true}};
  layout.addUnrolled(tiling);
  return tiling;
}

Streaming columnsOf(int mostThreads) {
  return {[](const NestLayout &part) { return part.vectors(part.form.outer, false); },
          [=](const NestLayout &part, const Vectors &vectors) {
            return columnTiling(part, vectors, mostThreads);
          }};
}

Expr tileCount(const NestLayout &layout, AxisSet kept, int threads) {
  return ceilDiv(layout.spread(kept), threads * layout.lanesAlong(layout.contiguous));
}

/// Each thread takes whole columns, and needs no other's help.
void offerShortColumns(const NestLayout &layout, Offers &offers) {
  Expr height = layout.spread(layout.form.inner);
  for (const Vectors &vectors : layout.vectors(layout.form.outer, false)) {
    Tiling tiling = columnTiling(layout, vectors, blockThreads);
    TileDim &column = tiling.dims[1];
    int points = vectors.lanes * layout.unrolledPoints(layout.unrolled) * column.threads;
    if (height.range().max <= 2 * layout.pointBudget() / points) {
      column.repeats = static_cast<int>(height.range().max);
      column.loops = false;
    }
    constexpr int shortHeight = 32;
    Expr areMany = ge(tileCount(layout, layout.form.outer, blockThreads), 2 * smCount());
    offers.add(
        {"a thread for each column, " + vectors.label,
         vectors.nest,
         tiling,
         {vectors.required, lt(height, tall)},
         passCount(layout) > 1 ? le(height, shortHeight) : le(height, shortHeight) || areMany});
  }
}

/// Partial results are few and in the cache, so more blocks matter more than whole lines. A column
/// gets just enough threads to load it in a few steps.
Tiling partialTiling(const NestLayout &layout, const Vectors &vectors) {
  constexpr int rowsPerThread = 2;
  const int leastSideBySide = vectors.lanes == 1 ? narrowThreads : narrowThreads / 2;
  const Expr height =
      substitute(layout.spread(layout.form.inner), [](const Atom &atom) -> std::optional<Expr> {
        return atom.hash == smCount().atom()->hash ? std::optional<Expr>(atHints(smCount()))
                                                   : std::nullopt;
      });
  const int down = powerOfTwoAtLeast(height.range().max / rowsPerThread);
  Tiling tiling = columnTiling(layout, vectors, wideThreads);
  TileDim &across = tiling.dims[0];
  across.threads = std::min(across.threads, std::max(blockThreads / down, leastSideBySide));
  tiling.dims[1].threads = blockThreads / across.threads;
  return tiling;
}

void offerPartialResults(const NestLayout &layout, Offers &offers) {
  Streaming streaming{columnsOf(wideThreads).vectors, partialTiling};
  offerStreams(layout, streaming, offers);
  offerFallback(layout, streaming, offers);
}

int runLength(const NestLayout &layout) {
  return static_cast<int>(layout.nest.extents[layout.contiguous].constantTerm());
}

std::vector<Vectors> runVectors(const NestLayout &layout) {
  int lanes = std::gcd(layout.lanesAlong(layout.contiguous), runLength(layout));
  return {{.label = fmt::format("runs of {}-vectors", lanes),
           .nest = layout.nest,
           .lanes = lanes,
           .isAligned = true}};
}

/// A block takes enough rows side by side for their runs to make up a cache line.
Tiling runTiling(const NestLayout &layout, const Vectors &vectors) {
  int runThreads = runLength(layout) / vectors.lanes;
  int rows = powerOfTwoAtLeast(
      divideUp(lineBytes, int64_t{runLength(layout)} * byteSize(layout.major[0].type)));
  int threads = powerOfTwoAtLeast(divideUp(blockThreads, int64_t{runThreads} * rows));
  while (runThreads * rows * threads % wideThreads != 0)
    threads *= 2;
  Tiling tiling = vectors.tiling();
  tiling.dims = {
      {{layout.contiguous}, vectors.lanes, runThreads, 1, 1},
      {layout.ordered(layout.form.outer), 1, rows},
      {layout.ordered(layout.form.inner & ~only(layout.contiguous)), 1, threads, 8, 1, true}};
  layout.addUnrolled(tiling);
  return tiling;
}

void offerSplitColumns(const NestLayout &layout, AxisSet over, const Expr &preferred,
                       Offers &offers) {
  constexpr int mostTiles = 1024;
  constexpr int rowsPerPart = 256;
  AxisSet kept = layout.nest.allAxes() & ~over;
  constexpr int threads = 2 * narrowThreads;
  Expr tiles = tileCount(layout, kept, threads);
  Expr blocks = smCount() * 16;
  offerSplit(
      layout, columnsOf(threads),
      {.over = over,
       .parts =
           max(min(ceilDiv(layout.spread(over), rowsPerPart), floorDiv(blocks, max(tiles, 1))), 1),
       .capacity = (blocks + mostTiles) * threads * layout.lanesAlong(layout.contiguous) *
                   layout.unrolledPoints(kept),
       .required = le(tiles, mostTiles),
       .preferred = preferred},
      offers);
}

} // namespace

void offerColumns(const NestLayout &layout, Offers &offers) {
  NestLayout online(withOnlineReductions(layout.nest), offers.planner.buffers.tensors());
  if (!offers.maySplit)
    return offerPartialResults(online, offers);
  Expr height = layout.spread(layout.form.inner);
  Streaming narrow = columnsOf(narrowThreads);
  if (height.range().min < tall)
    offerShortColumns(layout, offers);
  if (!always(le(height, 32))) {
    Expr areFew = lt(tileCount(layout, layout.form.outer, narrowThreads), 2 * smCount());
    if (passCount(layout) > 1 && always(le(height, tall)) &&
        always(offerStashes(online, narrow, offers)))
      return offerFallback(online, narrow, offers);
    offerChunkedScans(layout, tall, areFew && ge(height, 16 * tall), offers);
    offerSplitColumns(online, layout.form.inner, areFew && ge(height, tall), offers);
    offerStreams(online, narrow, offers);
  }
  offerFallback(online, narrow, offers);
}

void offerShortRunsAsColumns(const NestLayout &layout, Offers &offers) {
  NestLayout online(withOnlineReductions(layout.nest), offers.planner.buffers.tensors());
  AxisSet over = layout.form.inner & ~only(layout.contiguous);
  constexpr int worthSplitting = 256;
  bool fitsBlock = runTiling(online, runVectors(online)[0]).threads() <= 1024;
  if (fitsBlock && passCount(layout) > 1 &&
      always(offerStashes(online, {runVectors, runTiling}, offers)))
    return;
  offerSplitColumns(online, over, ge(layout.spread(over), worthSplitting), offers);
}

void offerTransposingReduction(const NestLayout &layout, Offers &offers) {
  Planner &planner = offers.planner;
  Vectors vectors{.label = "aligned", .nest = layout.nest, .isAligned = true};
  Tiling tiling = transposingTiling(layout, vectors);
  for (TileDim &dim : tiling.dims)
    dim.blocks = max(dim.tileCount(vectors.nest), 1);
  Expr parts = tiling.blocks(vectors.nest);
  if (parts == 1)
    return;
  offers.add("transposing, " + vectors.label, {vectors.required}, 1, [&] {
    Spill spill{layout.form.rowReductions, layout.form.inner, {}, parts};
    std::vector<Nest> nests = splitAcrossBlocks(vectors.nest, spill, parts, planner.buffers);
    Variant first = planner.compile({"partial results", nests[0], tiling});
    return planner.followedBy({Choice{{std::move(first)}}}, std::span(nests).subspan(1));
  });
}

} // namespace fusec
