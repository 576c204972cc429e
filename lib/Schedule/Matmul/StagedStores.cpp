// TMA stores the chunks of a plain matrix. For any other, the warp reads its chunk back in the
// order of the tensor's memory.
#include "StagedStores.h"

#include "fusec/Fusion/Axes.h"

#include <algorithm>

namespace fusec {
namespace {

using Sync = instr::Sync::Kind;

constexpr int vectorLanes = 8;

/// Whether the sink's lines along `axis` start and end on whole vectors, at the hints.
bool isAligned(const Nest &nest, const Sink &sink, int axis) {
  const Expr start = sink.offset - axisIndices(nest.extents)[axis];
  return exactDiv(nest.extents[axis], vectorLanes) && start.constantTerm() % vectorLanes == 0 &&
         std::ranges::all_of(stridesByIndices(start), [](const auto &entry) {
           return atHints(entry.second) % vectorLanes == 0;
         });
}

} // namespace

StagedStores::StagedStores(const MatmulContext &context, Expr staging)
    : context(context), b(context.b), matmul(context.matmul), staging(std::move(staging)),
      needsSum(dependingOn(matmul.nest, context.givenOps())) {
  for (const Sink &sink : matmul.nest.sinks) {
    if (context.tiling.engine != Engine::Warpgroups || !takes(sink) || sink.mask)
      continue;
    const auto access = asStrided(matmul.nest, sink.tensor, sink.offset, 1, toSet(matmul.batch));
    // Chunks start on multiples of their width only if tiles do.
    const bool isTransposed = transposes(sink);
    if (!access || (context.tiling.columns % context.tiling.chunkColumns != 0 &&
                    evenPieces(matmul.nest, *access, matmul.n).size() > 1))
      continue;
    const BoxSide rows{matmul.m, stripRows}, columns{matmul.n, context.tiling.chunkColumns};
    const DType type = matmul.nest.type(sink.value);
    if (isTransposed && byteSize(type) == 1) // Its lines are too short for a swizzle.
      continue;
    auto tiled = tileTensor(matmul.nest, *access, type, isTransposed ? rows : columns,
                            isTransposed ? columns : rows);
    if (!tiled)
      continue;
    // TMA stores whole 16 bytes, even past the end of a line.
    tiled->required.push_back(eq(mod(tiled->extents[0] * byteSize(type), tmaAlignment), 0));
    if (atHints(tiled->required.back()) == 1)
      copiers.try_emplace(&sink, b, context.buffers, *tiled);
  }
}

bool StagedStores::takes(const Sink &sink) const {
  const NestOp &value = matmul.nest[sink.value];
  auto isLate = [&](int number) { return needsSum[number]; };
  return sink.axes == matmul.resultAxes() && byteSize(matmul.nest.type(sink.value)) <= 2 &&
         !sink.combiner && value.types.size() == 1 && isLate(sink.value.node) &&
         !(sink.mask && isLate(sink.mask.node)) &&
         std::ranges::none_of(coordinatesIn(sink.offset), isLate);
}

bool StagedStores::transposes(const Sink &sink) const {
  return linearStrides(sink.offset, matmul.nest.extents.size())[matmul.m.back()] == 1;
}

SwizzledTile StagedStores::takeBuffer(const Sink &sink) {
  const MatmulTiling &tiling = context.tiling;
  if (!copiers.empty() && (uses == 0 || uses >= tiling.stagingBuffers))
    b.emit(instr::Sync{Sync::StoreGroups, uses == 0 ? 0 : tiling.stagingBuffers - 1});
  b.sync(Sync::Warp);
  const DType type = matmul.nest.type(sink.value);
  const auto [lines, width] = transposes(sink) ? std::pair(tiling.chunkColumns, stripRows)
                                               : std::pair(stripRows, tiling.chunkColumns);
  return {staging + uses++ % tiling.stagingBuffers * tiling.stagingBufferBytes(), type, lines,
          width * byteSize(type)};
}

/// `values` are in the order of `sumIndex`.
void StagedStores::write(const SwizzledTile &buffer, bool isTransposed, const Points &points,
                         const std::vector<Reg> &values) {
  auto at = [&](const Expr &row, const Expr &column) {
    return isTransposed ? buffer.at(b, column, row) : buffer.at(b, row, column);
  };
  if (byteSize(buffer.type) == 2 && b.target.hasClusters()) {
    constexpr int side = instr::fragmentSide;
    const Expr fragment = floorDiv(context.lane(), side), line = mod(context.lane(), side);
    const Expr row = mod(fragment, 2) * side + (isTransposed ? 0 : line);
    const Expr column = floorDiv(fragment, 2) * side + (isTransposed ? line : 0);
    for (int first = 0; first < std::ssize(values); first += side)
      b.emit(instr::StoreFragments{{values.begin() + first, values.begin() + first + side},
                                   at(row, 2 * first + column),
                                   isTransposed});
    return;
  }
  const size_t count = isTransposed ? 1 : 2;
  for (size_t row = 0; row < points.outers.size(); ++row) {
    for (size_t column = 0; column < points.inners.size(); column += count) {
      const Point point = points.outers[row] + points.inners[column];
      const std::span<const Reg> run = std::span(values).subspan(sumIndex(row, column), count);
      b.emit(instr::Store{{run.begin(), run.end()},
                          at(points.outerPosition(point), points.innerPosition(point))});
    }
  }
}

void StagedStores::storeByThreads(const Sink &sink, const SwizzledTile &buffer,
                                  const StripPlace &place) {
  const Nest &nest = matmul.nest;
  const bool isTransposed = transposes(sink);
  Segment inner = isTransposed ? place.rows : place.columns;
  if (!context.tiling.fitsAnySize && isAligned(nest, sink, inner.axes.back()))
    inner.lanes = vectorLanes;
  const Segment &outer = isTransposed ? place.columns : place.rows;
  // Single elements go in a loop, or their addresses would take the registers of the sums.
  const int lines = inner.lanes > 1 ? outer.length : 4;
  auto storeLines = [&](const Expr &counter) {
    Points points(context, context.lane(), warpSize, warpSize, inner,
                  {outer.axes, outer.start + counter * lines, lines}, place.fixed);
    std::vector<int> inputs = coordinatesIn(sink.offset);
    if (sink.mask)
      inputs.push_back(sink.mask.node);
    points.load(inputs);

    const int count = inner.lanes;
    for (Point line : points.outers) {
      for (size_t first = 0; first < points.inners.size(); first += count) {
        const std::vector<Reg> values =
            b.load(buffer.at(b, counter * lines + points.outerPosition(line),
                             points.innerPosition(points.inners[first])),
                   count);
        for (int i = 0; i < count; ++i)
          points.values.define(sink.value.node, line + points.inners[first + i], {values[i]});
      }
    }
    points.values.emitSink(sink, ~matmul.resultAxes());
  };
  if (lines == outer.length)
    storeLines(0);
  else
    b.loop(outer.length / lines, storeLines);
}

void StagedStores::store(const Sink &sink, Points &points, const StripPlace &place) {
  std::vector<Reg> values(points.outers.size() * points.inners.size());
  for (size_t column = 0; column < points.inners.size(); ++column)
    for (size_t row = 0; row < points.outers.size(); ++row)
      values[sumIndex(row, column)] =
          points.values.at(sink.value, points.outers[row] + points.inners[column]);

  b.origin = sink.origin;
  const SwizzledTile buffer = takeBuffer(sink);
  write(buffer, transposes(sink), points, values);
  const auto copier = copiers.find(&sink);
  const bool usesTma =
      copier != copiers.end() && place.columns.length == context.tiling.chunkColumns;
  if (usesTma)
    b.sync(Sync::ProxyFence);
  b.sync(Sync::Warp);
  if (usesTma) {
    const Coordinates others = atBatch(context, copier->second.tensor.others, place.fixed[0].start);
    Expr inner = place.columns.start, outer = place.rows.start;
    const Expr exists = lt(outer, matmul.size(matmul.m)) && lt(inner, matmul.size(matmul.n));
    if (transposes(sink))
      std::swap(inner, outer);
    b.when(b.both(b.elect(), b.mask(exists)),
           [&] { b.emit(copier->second.copy(buffer.unswizzled(b, 0, 0), inner, outer, others)); });
  } else {
    storeByThreads(sink, buffer, place);
  }
  // Each use has a group, even if empty, so that counting groups tells which buffer is free.
  if (!copiers.empty())
    b.sync(Sync::CommitStores);
}

void StagedStores::finish() {
  if (!copiers.empty())
    b.sync(Sync::StoreGroups);
}

} // namespace fusec
