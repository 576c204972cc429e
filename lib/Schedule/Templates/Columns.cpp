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
/// A column of so few loads is never worth sharing for more parallelism.
constexpr int64_t shortHeight = 32;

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

/// A window that is written out makes several loads for each point.
Expr isShort(const NestLayout &layout) {
  const int64_t loads = std::max<int64_t>(
      std::ranges::count_if(layout.major, [](const Access &access) { return !access.isStore; }), 1);
  return le(layout.spread(layout.form.inner), std::max(shortHeight / loads, shortHeight / 4));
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
    Expr areMany = ge(tileCount(layout, layout.form.outer, blockThreads), 2 * smCount());
    offers.add({"a thread for each column, " + vectors.label,
                vectors.nest,
                tiling,
                {vectors.required, lt(height, tall)},
                passCount(layout) > 1 ? le(height, shortHeight) : isShort(layout) || areMany});
  }
}

/// Columns that are read again, and that one thread cannot hold as whole vectors. Shorter vectors
/// leave it more of each column, and so less to exchange. Gives whether all heights are covered.
bool offerColumnsInRegisters(const NestLayout &layout, Offers &offers) {
  constexpr int shortVectorBytes = 8, mostThreadsDown = 16;
  if (layout.major.empty())
    return false;
  const Expr height = layout.spread(layout.form.inner);
  const Interval range = height.range();
  const int64_t points = layout.pointBudget() / layout.unrolledPoints(layout.unrolled);
  const std::vector<Vectors> forms = layout.vectors(layout.form.outer, false);
  const int mostLanes =
      std::clamp(shortVectorBytes / byteSize(layout.major[0].type), 1, forms[0].lanes);
  const int64_t inOneThread = std::min(2 * points / forms[0].lanes, shortHeight);
  const int64_t tallest = std::min(mostThreadsDown * (points / mostLanes), range.max);
  if (range.max <= inOneThread || atHints(height) > tallest)
    return false;

  // A thread for each column, which follows, reads a very short one again from the cache.
  const bool coversAll = range.max <= tallest;
  const Expr preferred = coversAll ? 1 : gt(height, 4);
  for (int64_t power = shortHeight / 2, limit = 0; limit < tallest; power *= 2) {
    limit = std::min(power, tallest);
    if (limit < range.min)
      continue;
    for (const Vectors &vectors : forms) {
      const int lanes = std::min(vectors.lanes, mostLanes);
      const int down = powerOfTwoAtLeast(divideUp(limit, points / lanes));
      Tiling tiling = vectors.tiling();
      tiling.dims = {{layout.ordered(layout.form.outer), lanes, blockThreads / down},
                     {layout.ordered(layout.form.inner), 1, down, divideUp(limit, down), 1}};
      layout.addUnrolled(tiling);
      offers.add({fmt::format("columns of up to {} in registers, {} to a thread", limit, lanes),
                  vectors.nest,
                  tiling,
                  {vectors.required, le(height, limit)},
                  preferred});
    }
  }
  return coversAll;
}

/// Tuples cost much to exchange, so a short column of them gets few threads if there are many.
void offerColumnsOfTuples(const NestLayout &layout, Offers &offers) {
  if (std::ranges::none_of(layout.form.rowReductions,
                           [&](int number) { return layout.nest.ops[number].types.size() > 1; }))
    return;
  const Expr pays = lt(layout.spread(layout.form.inner), tall) &&
                    ge(tileCount(layout, layout.form.outer, wideThreads), 2 * smCount());
  for (const Vectors &vectors : layout.vectors(layout.form.outer, false))
    offers.add({"streamed in wide tiles, " + vectors.label,
                vectors.nest,
                columnTiling(layout, vectors, wideThreads),
                {vectors.required},
                pays});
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
  const bool rereads = passCount(layout) > 1;
  if (rereads && offerColumnsInRegisters(layout, offers))
    return offerFallback(online, narrow, offers);
  if (height.range().min < tall)
    offerShortColumns(layout, offers);
  if (!always(rereads ? le(height, shortHeight) : isShort(layout))) {
    Expr areFew = lt(tileCount(layout, layout.form.outer, narrowThreads), 2 * smCount());
    if (rereads && always(le(height, tall)) && always(offerStashes(online, narrow, offers)))
      return offerFallback(online, narrow, offers);
    if (!rereads)
      offerColumnsOfTuples(online, offers);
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
