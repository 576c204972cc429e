// Neighbouring threads fetch neighbours along the second dimension, and read along the first.
#include "Transpose.h"

#include "fusec/Fusion/Strided.h"

namespace fusec {
namespace {

/// A place in the tile, along each dimension.
using Place = std::array<Expr, 2>;

class Transposer {
public:
  Transposer(KernelBuilder &b, Buffers &buffers, const Nest &nest, const Tiling &tiling,
             const Tile &tile)
      : b(b), buffers(buffers), nest(nest), tiling(tiling), tile(tile),
        width(tiling.dims[0].tilePoints()), height(tiling.dims[1].tilePoints()) {
    ensure(width * height % tiling.threads() == 0, "the threads share a tile evenly");
    for (int done = 0; done < width * height; done += tiling.threads())
      share.push_back({floorDiv(done + b.thread(), height), mod(done + b.thread(), height)});
  }

  /// Copies a load's tile to a new region of shared memory.
  Expr fetch(const NestOp &op) {
    const DType type = op.types[0];
    const Expr region = b.allocateShared(height * pitch(type) * byteSize(type));
    b.origin = op.origin;
    std::vector<Reg> loaded;
    for (const Place &place : share)
      loaded.push_back(fetchElement(op, place));
    for (size_t i = 0; i < share.size(); ++i)
      b.emit(instr::Store{{loaded[i]}, shared(region, type, share[i]), {}});
    return region;
  }

  Reg read(const NestOp &op, const Expr &region, Point point) {
    const Place place{tile.position(point, 0) - tile.firstPosition(0),
                      tile.position(point, 1) - tile.firstPosition(1)};
    b.origin = op.origin;
    return b.load(shared(region, op.types[0], place), 1)[0];
  }

private:
  /// An odd number of words puts a column in all banks.
  int pitch(DType type) const { return width + std::max(4 / byteSize(type), 1); }

  Address shared(const Expr &region, DType type, const Place &place) {
    return b.shared(region, type, place[1] * pitch(type) + place[0]);
  }

  Reg fetchElement(const NestOp &op, const Place &place) {
    Coordinates coordinates(nest.extents.size());
    Expr isInside = 1;
    for (int dim : {0, 1}) {
      const Expr position = tile.firstPosition(dim) + place[dim];
      placeAlong(nest, tiling.dims[dim].axes, position, coordinates);
      isInside = isInside && lt(position, tile.extent(dim));
    }
    auto resolve = [&](const Expr &expr) { return substitute(expr, axisFamily, coordinates); };
    const auto &load = *op.as<nest::Load>();
    const Address address = b.global(buffers.of(load.tensor), op.types[0], resolve(load.offset),
                                     buffers.span(load.tensor));
    return b.load(address, 1, b.mask(isInside && resolve(load.guard)))[0];
  }

  KernelBuilder &b;
  Buffers &buffers;
  const Nest &nest;
  const Tiling &tiling;
  const Tile &tile;
  const int width, height;
  std::vector<Place> share; ///< What this thread fetches.
};

} // namespace

void loadTransposed(KernelBuilder &b, Buffers &buffers, const Nest &nest, const Tiling &tiling,
                    const Tile &tile, Evaluator &values) {
  Transposer transposer(b, buffers, nest, tiling, tile);
  std::map<int, Expr> regions;
  for (int load : tiling.transposed)
    regions[load] = transposer.fetch(nest.ops[load]);
  b.sync(instr::Sync::Kind::Block);
  for (const auto &[load, region] : regions)
    for (Point point : tile.points(nest.ops[load].axes))
      values.define(load, point, {transposer.read(nest.ops[load], region, point)});
}

} // namespace fusec
