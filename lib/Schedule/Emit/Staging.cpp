// A tile is whole rows, so its elements are neighbours in memory.
#include "Staging.h"

namespace fusec {
namespace {

constexpr int columnDim = 0, rowDim = 1;

/// In longer rows, single elements of 4 bytes already fill the sectors that a warp touches.
bool isNarrowAndDense(const Nest &nest, const Tiling &tiling, DType type, const Expr &offset) {
  Expr position = 0;
  for (int dim : {rowDim, columnDim})
    for (int axis : tiling.dims[dim].axes)
      position = position * nest.extents[axis] + Expr::index(axisFamily, axis, nest.extents[axis]);
  const int widest = areTinyRows(nest, tiling.dims[columnDim].axisSet()) ? 4 : 2;
  return byteSize(type) <= widest && offset == position;
}

} // namespace

bool areTinyRows(const Nest &nest, AxisSet axes) { return nest.size(axes).range().max < warpSize; }

bool isStaged(const Nest &nest, const Tiling &tiling, const NestOp &op) {
  const auto *load = op.as<nest::Load>();
  return tiling.isStaged && load && op.axes == nest.allAxes() && always(load->guard) &&
         isNarrowAndDense(nest, tiling, op.types[0], load->offset);
}

bool isStaged(const Nest &nest, const Tiling &tiling, const Sink &sink) {
  return tiling.isStaged && sink.isStore() && sink.axes == nest.allAxes() && !sink.mask &&
         !sink.combiner && isNarrowAndDense(nest, tiling, nest.type(sink.value), sink.offset);
}

Staging::Staging(KernelBuilder &b, Buffers &buffers, const Nest &nest, const Tiling &tiling,
                 const Tile &tile, int slots)
    : b(b), buffers(buffers), nest(nest), tiling(tiling), tile(tile) {
  auto allocate = [&](DType type, int tiles) {
    return b.allocateShared(tiles * capacityFor(type) * byteSize(type));
  };
  for (int number = 0; number < static_cast<int>(nest.ops.size()); ++number) {
    if (!isStaged(nest, tiling, nest.ops[number]))
      continue;
    stagedLoads.push_back(number);
    loadRegions[number] = allocate(nest.ops[number].types[0], slots);
  }
  for (const Sink &sink : nest.sinks)
    if (isStaged(nest, tiling, sink))
      sinkRegions[&sink] = allocate(nest.type(sink.value), 1);
}

Expr Staging::firstElement() const { return tile.firstPosition(rowDim) * tile.extent(columnDim); }

int Staging::capacityFor(DType type) const {
  const int lanes = tiling.vectorBytes / byteSize(type);
  const int rows = tiling.dims[rowDim].tilePoints();
  const int longestHead = rows % lanes == 0 ? 0 : lanes - 1;
  return (longestHead + rows * tiling.dims[columnDim].tilePoints() + lanes - 1) / lanes * lanes;
}

Staging::Window Staging::windowFor(DType type) {
  const int lanes = tiling.vectorBytes / byteSize(type);
  const int rows = tiling.dims[rowDim].tilePoints();
  const Expr length = tile.extent(columnDim), first = firstElement();
  const Expr head = mod(first, lanes);
  const Expr count = min(tile.extent(rowDim) - tile.firstPosition(rowDim), rows) * length;
  const int capacity = capacityFor(type);
  return {lanes, capacity, first - head, head, b.hold(gt(count, 0) * (head + count), capacity + 1)};
}

Expr Staging::placeOf(Point point, DType type) const {
  const Expr row = tile.position(point, rowDim) - tile.firstPosition(rowDim);
  return mod(firstElement(), tiling.vectorBytes / byteSize(type)) + row * tile.extent(columnDim) +
         tile.position(point, columnDim);
}

Address Staging::global(int tensor, DType type, const Expr &offset) {
  b.requireAlignment(buffers.of(tensor), tiling.vectorBytes);
  return b.global(buffers.of(tensor), type, offset, buffers.span(tensor));
}

void Staging::forEachPiece(const Window &window,
                           const std::function<void(const Expr &, int, Reg)> &visit) {
  auto piece = [&](const Expr &first, int count, const Expr &wanted) {
    if (!never(wanted))
      visit(first, count, b.mask(wanted));
  };
  for (int done = 0; done < window.capacity; done += tiling.threads() * window.lanes) {
    const Expr first = done + b.thread() * window.lanes;
    piece(first, window.lanes, ge(first, window.head) && le(first + window.lanes, window.end));
  }
  const Expr lane = b.thread(), last = floorDiv(window.end, window.lanes) * window.lanes;
  b.when(b.mask(lt(lane, window.lanes) && (gt(window.head, 0) || lt(last, window.end))), [&] {
    piece(lane, 1, gt(window.head, 0) && ge(lane, window.head) && lt(lane, window.end));
    piece(last + lane, 1, ge(last, window.head) && lt(last + lane, window.end));
  });
}

void Staging::fetch(const Expr &slot) {
  for (int number : stagedLoads) {
    const NestOp &op = nest.ops[number];
    const DType type = op.types[0];
    const Window window = windowFor(type);
    b.origin = op.origin;
    forEachPiece(window, [&](const Expr &first, int count, Reg mask) {
      const Address to = b.shared(loadRegions.at(number), type, slot * window.capacity + first);
      const Address from = global(op.as<nest::Load>()->tensor, type, window.start + first);
      // A masked copy would write zeros over the single elements.
      if (count > 1)
        b.when(mask, [&] { b.emit(instr::AsyncCopy{to, from, count}); });
      else
        b.emit(instr::Store{b.load(from, 1, mask), to, mask});
    });
  }
}

Reg Staging::read(int load, Point point, const Expr &slot) {
  const DType type = nest.ops[load].types[0];
  b.origin = nest.ops[load].origin;
  return b.load(
      b.shared(loadRegions.at(load), type, slot * capacityFor(type) + placeOf(point, type)), 1)[0];
}

void Staging::write(const Sink &sink, Point point, Reg value) {
  const DType type = nest.type(sink.value);
  b.origin = sink.origin;
  b.emit(instr::Store{{value},
                      b.shared(sinkRegions.at(&sink), type, placeOf(point, type)),
                      b.mask(tile.isInside(point, tiling.dims[columnDim].axisSet()))});
}

void Staging::flush() {
  if (!sinkRegions.empty())
    b.sync(instr::Sync::Kind::Block);
  for (const auto &[sink, region] : sinkRegions) {
    const DType type = nest.type(sink->value);
    const Window window = windowFor(type);
    b.origin = sink->origin;
    forEachPiece(window, [&](const Expr &first, int count, Reg mask) {
      b.emit(instr::Store{b.load(b.shared(region, type, first), count, mask),
                          global(sink->tensor, type, window.start + first), mask});
    });
  }
}

} // namespace fusec
