// The sums are taken a chunk at a time, to leave registers free. Each chunk's loads are issued
// while the chunk before is computed.
#include "Epilogue.h"

#include "../Emit/Collectives.h"
#include "../Emit/Totals.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace fusec {
namespace {

bool reducesRows(const Matmul &matmul) {
  return matmul.nest.ops[matmul.reductions[0]].combinedAxes() == toSet(matmul.n);
}

} // namespace

Expr reductionParts(const Matmul &matmul, const MatmulTiling &tiling) {
  return reducesRows(matmul) ? ceilDiv(matmul.size(matmul.n), tiling.columnsPerWarp())
                             : ceilDiv(matmul.size(matmul.m), stripRows);
}

Epilogue::Epilogue(const MatmulContext &context, const Expr &staging)
    : context(context), b(context.b), matmul(context.matmul), stores(context, staging) {
  const Nest &nest = matmul.nest;
  for (int number : matmul.reductions) {
    reduced = nest.ops[number].combinedAxes();
    std::ranges::copy(inputsOf(nest.ops[number]), std::back_inserter(roots));
  }
  for (const Sink &sink : nest.sinks) {
    (sink.axes == matmul.resultAxes() ? pointSinks : reducedSinks).push_back(&sink);
    if (sink.axes == matmul.resultAxes() && stores.takes(sink))
      roots.push_back(sink.value.node);
    else if (sink.axes == matmul.resultAxes())
      std::ranges::copy(inputsOf(sink), std::back_inserter(roots));
  }

  const std::vector<int> given = context.givenOps();
  const std::vector<bool> needsSum = dependingOn(nest, given);
  const std::vector<bool> isNeeded = neededBy(nest, roots, given);
  for (int number = 0; number < std::ssize(nest.ops); ++number)
    if (isNeeded[number] && !needsSum[number])
      earlyLoads.push_back(number);
}

std::vector<Epilogue::Chunk> Epilogue::chunksOf(const WarpTile &tile) const {
  const MatmulTiling &tiling = context.tiling;
  std::vector<Chunk> chunks;
  for (int strip = 0; strip < std::ssize(tile.strips); ++strip) {
    for (int first = 0; first < tiling.columnsPerWarp(); first += chunks.back().columns) {
      const unsigned left = std::min(tiling.columnsPerWarp() - first, tiling.chunkColumns);
      chunks.push_back({strip, first, static_cast<int>(std::bit_floor(left))});
    }
  }
  return chunks;
}

StripPlace Epilogue::placeOf(const WarpTile &tile, const Chunk &chunk) const {
  const Expr &row = tile.strips[chunk.strip];
  return {.rows = {.axes = matmul.m,
                   .start = row,
                   .length = stripRows,
                   .part = floorDiv(row, stripRows)},
          .columns = {.axes = matmul.n,
                      .start = tile.column + chunk.first,
                      .length = chunk.columns,
                      .part = floorDiv(tile.column, context.tiling.columnsPerWarp())},
          .fixed = {{matmul.batch, tile.batch}, {.axes = matmul.k, .part = tile.split}}};
}

std::unique_ptr<Points> Epilogue::start(const StripPlace &place) {
  std::unique_ptr<Points> points = stripPoints(context, place.rows, place.columns, place.fixed);
  points->values.issueLoads(earlyLoads);
  return points;
}

void Epilogue::defineSums(Points &points, const WarpTile &tile, const Chunk &chunk) {
  const std::vector<int> &sums = tile.sums[chunk.strip];
  for (size_t product = 0; product < matmul.products.size(); ++product) {
    const size_t first = (product * context.tiling.columnsPerWarp() + chunk.first) / 2;
    for (size_t row = 0; row < points.outers.size(); ++row)
      for (size_t column = 0; column < points.inners.size(); ++column)
        points.values.define(matmul.products[product].node,
                             points.outers[row] + points.inners[column],
                             {b.read(sums[first + sumIndex(row, column)])});
  }
  for (size_t i = 0; i < context.rowTotals.size(); ++i)
    for (size_t row = 0; row < points.outers.size(); ++row)
      points.values.define(context.rowTotals[i].node, points.outers[row],
                           {tile.rowTotals[chunk.strip][i][row]});
}

/// A row's total is carried through the strip's chunks, and a column's ends with its chunk.
void Epilogue::reduce(Points &points, const StripPlace &place, bool endsStrip) {
  Totals folds(b, matmul.nest, points.tiling, points.tile, points.values);
  totals.resize(matmul.reductions.size());
  for (size_t i = 0; i < totals.size(); ++i)
    totals[i] = folds.absorb(matmul.reductions[i], std::move(totals[i]));
  if (reducesRows(matmul) && !endsStrip)
    return;

  std::vector<Partials> partials;
  for (size_t i = 0; i < totals.size(); ++i)
    partials.push_back({folds.folderOf(matmul.reductions[i]), std::exchange(totals[i], {})});
  allReduce(b, points.tile.team(reduced), partials, 0);
  for (size_t i = 0; i < totals.size(); ++i) {
    const std::vector<Point> rows = folds.rowsOf(matmul.reductions[i]);
    for (size_t row = 0; row < rows.size(); ++row)
      points.values.define(matmul.reductions[i], rows[row], partials[i].rows[row]);
  }
  const Expr &part = reducesRows(matmul) ? place.columns.part : place.rows.part;
  b.when(b.mask(lt(part, reductionParts(matmul, context.tiling))), [&] {
    for (const Sink *sink : reducedSinks)
      points.values.emitSink(*sink, reduced | toSet(matmul.k));
  });
}

void Epilogue::storeRowResults(Points &points) {
  for (const Sink *sink : reducedSinks) {
    points.load(inputsOf(*sink));
    points.values.emitSink(*sink, ~matmul.resultAxes() | toSet(matmul.n));
  }
}

void Epilogue::run(const WarpTile &tile, const std::function<void()> &awaitSums) {
  const std::vector<Chunk> chunks = chunksOf(tile);
  std::unique_ptr<Points> next = start(placeOf(tile, chunks[0]));
  awaitSums();
  stores.beginTile();
  for (size_t i = 0; i < chunks.size(); ++i) {
    const StripPlace place = placeOf(tile, chunks[i]);
    const bool isLast = i + 1 == chunks.size();
    const std::unique_ptr<Points> points =
        std::exchange(next, isLast ? nullptr : start(placeOf(tile, chunks[i + 1])));
    defineSums(*points, tile, chunks[i]);
    points->load(roots);
    for (const Sink *sink : pointSinks) {
      if (stores.takes(*sink))
        stores.store(*sink, *points, place);
      else
        points->values.emitSink(*sink, ~matmul.resultAxes());
    }
    if (reduced != 0)
      reduce(*points, place, isLast || chunks[i + 1].first == 0);
    else if (chunks[i].first == 0)
      storeRowResults(*points);
  }
}

} // namespace fusec
