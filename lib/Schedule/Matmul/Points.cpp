// A rectangle is an ordinary tile, so the evaluator does all pointwise work around a product.
#include "Points.h"

#include <numeric>

namespace fusec {
namespace {

Tiling tilingOf(const MatmulContext &context, int threads, int innerThreads, const Segment &inner,
                const Segment &outer, const std::vector<Segment> &fixed) {
  const int across = std::gcd(innerThreads, inner.length / inner.lanes), down = threads / across;
  ensure(inner.length % (across * inner.lanes) == 0 && outer.length % down == 0,
         "a rectangle's threads have equal shares");
  Tiling tiling{.dims = {{inner.axes, inner.lanes, across, inner.length / inner.lanes / across},
                         {outer.axes, 1, down, outer.length / down}}};
  for (const Segment &segment : fixed)
    tiling.dims.push_back({segment.axes});
  tiling.fetchesLines = context.tiling.decodesInRegisters && inner.axes == context.matmul.k;
  if (context.tiling.fitsAnySize) {
    tiling.vectorBytes = 1;
    tiling.mayRequireStrides = false;
  }
  return tiling;
}

std::vector<Tile::Place> placesOf(const Tiling &tiling, const Expr &thread, const Segment &inner,
                                  const Segment &outer, const std::vector<Segment> &fixed) {
  const int across = tiling.dims[0].threads;
  std::vector<Tile::Place> places{{mod(thread, across), inner.start, inner.part, inner.end},
                                  {floorDiv(thread, across), outer.start, outer.part, outer.end}};
  for (const Segment &segment : fixed)
    places.push_back({0, segment.start, segment.part});
  return places;
}

} // namespace

std::vector<int> MatmulContext::givenOps() const {
  std::vector<int> ops;
  for (const std::vector<Value> &values : {matmul.products, rowTotals})
    for (Value value : values)
      ops.push_back(value.node);
  return ops;
}

std::optional<Expr> MatmulContext::usedSteps(const Expr &batch) const {
  std::optional<Expr> steps;
  Coordinates at(matmul.nest.extents.size());
  placeAlong(matmul.nest, matmul.batch, batch, at);
  for (const Operand &operand : operands) {
    if (!operand.window || !operand.window->usedLines)
      continue;
    const Expr own = ceilDiv(substitute(*operand.window->usedLines, axisFamily, at), tiling.k);
    steps = min(steps.value_or(own), own);
  }
  return steps;
}

OperandTile MatmulContext::tileIn(const Expr &stage, size_t operand) const {
  const int before = operand == 0 ? 0 : tiling.rows + (int(operand) - 1) * tiling.columns;
  return {operands[operand], stage + before * tiling.k * byteSize(operands[0].type),
          tiling.rowsOf(operand), tiling.k};
}

Points::Points(const MatmulContext &context, const Expr &thread, int threads, int innerThreads,
               const Segment &inner, const Segment &outer, const std::vector<Segment> &fixed)
    : tiling(tilingOf(context, threads, innerThreads, inner, outer, fixed)),
      tile(context.matmul.nest, tiling, placesOf(tiling, thread, inner, outer, fixed)),
      values(context.b, context.buffers, context.matmul.nest, tiling, tile, {}),
      inners(tile.points(toSet(inner.axes))), outers(tile.points(toSet(outer.axes))),
      innerStart(inner.start), outerStart(outer.start) {}

std::unique_ptr<Points> stripPoints(const MatmulContext &context, const Segment &rows,
                                    Segment columns, const std::vector<Segment> &fixed) {
  columns.lanes = 2;
  return std::make_unique<Points>(context, context.lane(), warpSize, 4, columns, rows, fixed);
}

Coordinates atBatch(const MatmulContext &context, const Coordinates &expressions,
                    const Expr &batch) {
  Points point(context, 0, 1, 1, {context.matmul.batch, batch}, {}, {});
  Coordinates values;
  for (const Expr &expression : expressions) {
    point.load(coordinatesIn(expression));
    values.push_back(point.values.resolve(expression, 0));
  }
  return values;
}

} // namespace fusec
