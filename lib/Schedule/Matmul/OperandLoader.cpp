// Neighbouring threads take neighbouring parts of a line, in global and in shared memory.
#include "OperandLoader.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace fusec {
namespace {

int64_t alignmentOf(const Window &window, const Nest &nest) {
  if (window.channelStride != 1)
    return 1;
  int64_t alignment = std::gcd(atHints(window.channels), window.start.constantTerm());
  alignment = std::gcd(alignment, atHints(nest.extents[window.channel.value()]));
  for (const Window::Axis &axis : window.axes)
    alignment = std::gcd(alignment, atHints(axis.stride));
  for (const auto &[indices, stride] : stridesByIndices(window.start))
    alignment = std::gcd(alignment, atHints(stride));
  return alignment;
}

} // namespace

bool hasWholeVectors(const Matmul &matmul, const Operand &operand) {
  return operand.isDecoded() ||
         ((operand.access || operand.window) &&
          lanesPerLoad(matmul, operand) * byteSize(operand.type) == mostVectorBytes);
}

int lanesPerLoad(const Matmul &matmul, const Operand &operand) {
  constexpr double leastBytes = 0.5;
  if (operand.isDecoded())
    return static_cast<int>(std::bit_floor(
        static_cast<unsigned>(mostVectorBytes / std::max(operand.bytes, leastBytes))));
  int64_t lanes = mostVectorBytes / byteSize(operand.type);
  if (operand.isWindowed || (operand.window && !operand.access))
    return operand.window
               ? static_cast<int>(std::gcd(lanes, alignmentOf(*operand.window, matmul.nest)))
               : 1;
  if (!operand.access)
    return static_cast<int>(lanes);
  const AxisRun line = evenPieces(matmul.nest, *operand.access, operand.lineAxes(matmul)).back();
  Shape sizes = operand.access->strides;
  if (sizes[line.back()] != 1)
    return 1;
  for (int axis : line)
    sizes[axis] = matmul.size(line);
  sizes.emplace_back(operand.access->start.constantTerm());
  for (const Expr &size : sizes)
    lanes = std::gcd(lanes, atHints(size));
  return static_cast<int>(lanes);
}

Reg operandAt(const MatmulContext &context, const Operand &operand, Points &points, Point point) {
  KernelBuilder &b = context.b;
  const AxisSet summed =
      toSet(context.matmul.k) | (operand.isSummedBothWays ? toSet(operand.rows) : 0);
  const Expr exists = points.tile.isInside(point, summed);
  if (never(exists))
    return b.constant({operand.type, 0});
  Reg value = points.values.at(operand.value, point);
  // A load that is masked off gives 0 already.
  const NestOp &op = context.matmul.nest[operand.value];
  if (!op.as<nest::Load>() || (op.axes & toSet(context.matmul.k)) == 0)
    value = b.select(b.mask(exists), value, b.constant({b.type(value), 0}));
  return b.convert(value, operand.type);
}

OperandLoader::OperandLoader(const MatmulContext &context, const Operand &operand, OperandTile tile,
                             Segment rows, Segment k, const Expr &batch)
    : context(context), operand(operand), tile(std::move(tile)) {
  const int threads = context.tiling.threads();
  Segment &inner = operand.isKMajor ? k : rows;
  const Segment &outer = operand.isKMajor ? rows : k;
  inner.lanes = context.tiling.fitsAnySize ? 1 : lanesPerLoad(context.matmul, operand);
  // Each thread needs an equal share.
  while (inner.lanes > 1 && (inner.length % inner.lanes != 0 ||
                             inner.length / inner.lanes * outer.length % threads != 0))
    inner.lanes /= 2;
  points = std::make_unique<Points>(context, context.b.thread(), threads, threads, inner, outer,
                                    std::vector<Segment>{{context.matmul.batch, batch}});
  if (inner.end || outer.end)
    loadIndices(inner, outer, batch);
  planAsyncCopies();
  if (copies.empty())
    points->load({&operand.value.node, 1});
}

/// Many points share an entry of a table of pages. They share its load too if that ignores the end.
void OperandLoader::loadIndices(Segment inner, Segment outer, const Expr &batch) {
  const Nest &nest = context.matmul.nest;
  std::vector<int> coordinates = points->values.pending({&operand.value.node, 1});
  std::erase_if(coordinates, [&](int number) { return !nest.ops[number].as<nest::Coordinate>(); });
  inner.end = outer.end = std::nullopt;
  const int threads = context.tiling.threads();
  Points whole(context, context.b.thread(), threads, threads, inner, outer,
               {{context.matmul.batch, batch}});
  const std::vector<int> ops = whole.values.pending(coordinates);
  whole.values.issueLoads(ops);
  for (int number : ops)
    if (nest.ops[number].as<nest::Load>())
      for (Point point : whole.tile.points(nest.ops[number].axes))
        points->values.define(number, point, {whole.values.at({number}, point)});
}

Address OperandLoader::placeOf(Point point) const {
  return tile.memory.at(context.b, points->outerPosition(point), points->innerPosition(point));
}

void OperandLoader::planAsyncCopies() {
  KernelBuilder &b = context.b;
  const NestOp &op = context.matmul.nest[operand.value];
  const auto *load = op.as<nest::Load>();
  if (!load || op.types[0] != operand.type || !b.target.hasAsyncCopy() ||
      context.tiling.fitsAnySize)
    return;
  points->load(inputsOf(op));
  std::vector<Element> elements;
  std::vector<Point> places;
  for (Point outer : points->outers) {
    for (Point inner : points->inners) {
      const Point point = places.emplace_back(outer + inner);
      const Expr exists = points->tile.isInside(point, context.matmul.nest.allAxes()) &&
                          points->values.resolve(load->guard, point);
      elements.push_back({load->tensor, operand.type, points->values.resolve(load->offset, point),
                          b.mask(exists)});
    }
  }
  const std::vector<Chunk> chunks = vectorize(b, elements, {});
  // Each copy must fill its own run of shared memory.
  auto isRun = [&](const Chunk &chunk) {
    const size_t first = chunk.lanes[0][0];
    for (size_t lane = 0; lane < chunk.lanes.size(); ++lane)
      if (chunk.lanes[lane] != std::vector{first + lane})
        return false;
    return chunk.bytes() >= leastAsyncBytes && first % chunk.count() == 0 &&
           chunk.count() <= points->tiling.dims[0].lanes;
  };
  if (std::ranges::all_of(chunks, isRun))
    for (const Chunk &chunk : chunks)
      copies.emplace_back(places[chunk.lanes[0][0]], chunk);
}

void OperandLoader::finish() {
  KernelBuilder &b = context.b;
  for (const auto &[point, chunk] : copies) {
    const Element &first = chunk.first;
    const BufferRef buffer = context.buffers.of(first.tensor);
    b.requireAlignment(buffer, chunk.bytes());
    b.emit(instr::AsyncCopy{
        placeOf(point),
        b.global(buffer, first.type, first.offset, context.buffers.span(first.tensor)),
        chunk.count(), first.mask});
  }
  if (!copies.empty())
    return;
  const size_t count =
      std::min(mostVectorBytes / byteSize(operand.type), points->tiling.dims[0].lanes);
  for (Point outer : points->outers) {
    for (size_t first = 0; first < points->inners.size(); first += count) {
      std::vector<Reg> values;
      for (Point inner : std::span(points->inners).subspan(first, count))
        values.push_back(operandAt(context, operand, *points, outer + inner));
      b.emit(instr::Store{values, placeOf(outer + points->inners[first])});
    }
  }
}

} // namespace fusec
