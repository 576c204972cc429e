// From thread and block numbers to coordinates.
#include "Tile.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace fusec {
namespace {

/// A thread's share of the points that lie outside whole vectors.
int edgePoints(const TileDim &dim) {
  if (!dim.peelTo)
    return 0;
  int edges = (*dim.peelTo == 0 ? 1 : 2) * (dim.lanes - 1) + (dim.hasMargin ? dim.lanes : 0);
  return (edges + dim.threads - 1) / dim.threads;
}

} // namespace

void Tile::addDims(const Nest &nest) {
  int threadStride = 1;
  int pointStride = 1;
  for (size_t number = 0; number < dims.size(); ++number) {
    const TileDim &spec = tiling.dims[number];
    Dim &dim = dims[number];
    for (int axis : spec.axes) {
      axisPlaces[axis] = {static_cast<int>(number), static_cast<int>(dim.extents.size())};
      dim.extents.push_back(nest.extents[axis]);
    }
    dim.axes = spec.axisSet();
    dim.threadStride = threadStride;
    dim.pointStride = pointStride;
    capacities.push_back(spec.lanes * spec.repeats + edgePoints(spec));
    threadStride *= spec.threads;
    pointStride *= capacities.back();
  }
}

Tile::Tile(const Nest &nest, const Tiling &tiling, std::span<const Place> places)
    : tiling(tiling), dims(tiling.dims.size()), axisPlaces(nest.extents.size()) {
  addDims(nest);
  for (int number = 0; number < std::ssize(dims); ++number) {
    const Place &place = places[number];
    dims[number].thread = place.thread;
    dims[number].block = place.part;
    dims[number].blocks = 1;
    if (place.end)
      addBoundedPoints(number, place.start, *place.end);
    else
      addVectorsFrom(number, floorDiv(place.start, tiling.dims[number].lanes));
  }
}

Tile::Tile(KernelBuilder &b, const Nest &nest, const Tiling &tiling, Reg block)
    : tiling(tiling), dims(tiling.dims.size()), axisPlaces(nest.extents.size()) {
  addDims(nest);
  const Expr thread = b.thread();
  for (size_t number = 0; number < dims.size(); ++number) {
    const TileDim &spec = tiling.dims[number];
    dims[number].thread = mod(floorDiv(thread, dims[number].threadStride), spec.threads);
    dims[number].blocks = tiling.blocksAlong(spec, nest);
  }

  // The blocks of a cluster are neighbours in the grid.
  std::vector<size_t> slowestFirst(dims.size());
  std::iota(slowestFirst.rbegin(), slowestFirst.rend(), 0);
  std::ranges::stable_partition(slowestFirst,
                                [&](size_t dim) { return !tiling.dims[dim].clustered; });
  Shape grid;
  for (size_t dim : slowestFirst)
    grid.push_back(dims[dim].blocks);
  if (tiling.reversed)
    block = b.apply(ScalarOp::Sub, {b.convert(b.index(product(grid) - 1), DType::I32), block});
  Coordinates place = delinearize(b.variable(block, product(grid)), grid);
  for (size_t i = 0; i < dims.size(); ++i) {
    Dim &dim = dims[slowestFirst[i]];
    // As a variable of its own, the coordinate keeps its range however complex the grid is.
    dim.block = place[i].atom() || place[i].isConstant() ? place[i] : b.hold(place[i], dim.blocks);
  }

  // A peeled dimension's positions depend on those of the later ones.
  for (int dim = static_cast<int>(dims.size()); dim-- > 0;) {
    addVectors(dim, dims[dim].block);
    if (!tiling.dims[dim].loops)
      addEdges(dim);
  }
}

int Tile::loopingDim(AxisSet axes) const {
  for (int dim = 0; dim < static_cast<int>(dims.size()); ++dim)
    if (tiling.dims[dim].loops && dims[dim].axes != 0 && includes(axes, dims[dim].axes))
      return dim;
  return -1;
}

Expr Tile::iterations(int dim) const {
  const TileDim &spec = tiling.dims[dim];
  Expr tiles = spec.peelTo ? ceilDiv(floorDiv(extent(dim), spec.lanes), spec.threads * spec.repeats)
                           : ceilDiv(extent(dim), spec.tilePoints());
  return ceilDiv(tiles, dims[dim].blocks);
}

void Tile::moveTo(int dim, const Expr &iteration) {
  dims[dim].positions.clear();
  addVectors(dim, iteration * dims[dim].blocks + dims[dim].block);
}

void Tile::moveToEdges(int dim) {
  dims[dim].positions.clear();
  addEdges(dim);
}

Tile::Peel Tile::peel(int dim) const {
  int lanes = tiling.dims[dim].lanes;
  Expr start = substitute(*tiling.dims[dim].peelTo, [&](const Atom &atom) -> std::optional<Expr> {
    if (atom.family != axisFamily)
      return std::nullopt;
    return coordinate(0, atom.number);
  });
  Expr head = mod(-start, lanes);
  Expr rest = product(dims[dim].extents) - head - (tiling.dims[dim].hasMargin ? lanes : 0);
  return {lanes * ceilDiv(start, lanes) - start, head, floorDiv(max(rest, 0), lanes)};
}

void Tile::addVectors(int number, const Expr &tile) {
  dims[number].tile = tile;
  addVectorsFrom(number, tile * (tiling.dims[number].repeats * tiling.dims[number].threads));
}

void Tile::addVectorsFrom(int number, const Expr &firstVector) {
  const TileDim &spec = tiling.dims[number];
  Dim &dim = dims[number];
  std::optional<Peel> peeled = spec.peelTo ? std::optional(peel(number)) : std::nullopt;
  Expr extent = product(dim.extents);
  auto wholeVectors = peeled ? peeled->vectors : exactDiv(extent, spec.lanes);
  int64_t mostPeeled = peeled ? spec.lanes - 1 + (spec.hasMargin ? spec.lanes : 0) : 0;
  // Neighbouring staged rows may start in the same banks, so a warp takes rows that lie apart.
  Expr thread = dim.thread;
  if (int inWarp = warpSize / dim.threadStride;
      tiling.isStaged && !tiling.keepsRowOrder && number == 1 && inWarp > 1)
    thread = mod(thread, inWarp) * (spec.threads / inWarp) + floorDiv(thread, inWarp);
  for (int repeat = 0; repeat < spec.repeats; ++repeat) {
    Expr vector = firstVector + repeat * spec.threads + thread;
    Expr first = vector * spec.lanes + (peeled ? peeled->head : 0);
    Expr isWholeInside = wholeVectors ? lt(vector, *wholeVectors) : 0;
    bool needsMask =
        spec.leastExtent == 0 || vector.range().max >= (spec.leastExtent - mostPeeled) / spec.lanes;
    for (int lane = 0; lane < spec.lanes; ++lane) {
      Expr isInside = wholeVectors ? isWholeInside : lt(first + lane, extent);
      dim.positions.push_back(
          {first + lane, delinearize(first + lane, dim.extents), needsMask ? isInside : 1});
    }
  }
}

void Tile::addBoundedPoints(int number, const Expr &start, const Expr &end) {
  const TileDim &spec = tiling.dims[number];
  Dim &dim = dims[number];
  for (int repeat = 0; repeat < spec.repeats; ++repeat) {
    for (int lane = 0; lane < spec.lanes; ++lane) {
      const Expr flat = start + (repeat * spec.threads + dim.thread) * spec.lanes + lane;
      dim.positions.push_back({flat, delinearize(flat, dim.extents), ge(flat, 0) && lt(flat, end)});
    }
  }
}

void Tile::addEdges(int number) {
  const TileDim &spec = tiling.dims[number];
  Dim &dim = dims[number];
  for (int repeat = 0; repeat < edgePoints(spec); ++repeat) {
    Peel peeled = peel(number);
    Expr middle = peeled.vectors * spec.lanes;
    Expr edge = repeat * spec.threads + dim.thread;
    Expr flat = edge + ge(edge, peeled.boundedHead) * middle;
    dim.positions.push_back({flat, delinearize(flat, dim.extents),
                             eq(dim.block, 0) && lt(edge, product(dim.extents) - middle)});
  }
}

int Tile::digit(Point point, const Dim &dim) const {
  return point / dim.pointStride % capacities[&dim - dims.data()];
}

const Tile::Position &Tile::positionOf(Point point, const Dim &dim) const {
  return dim.positions.at(digit(point, dim));
}

std::vector<Point> Tile::points(AxisSet axes) const {
  std::vector<Point> result{0};
  for (const Dim &dim : dims) {
    if ((dim.axes & axes) == 0)
      continue;
    std::vector<Point> inner = std::exchange(result, {});
    for (int position = 0; position < static_cast<int>(dim.positions.size()); ++position)
      for (Point point : inner)
        result.push_back(point + position * dim.pointStride);
  }
  return result;
}

Point Tile::project(Point point, AxisSet axes) const {
  Point projected = 0;
  for (const Dim &dim : dims)
    if ((dim.axes & axes) != 0)
      projected += digit(point, dim) * dim.pointStride;
  return projected;
}

AxisSet Tile::closure(AxisSet axes) const {
  for (const Dim &dim : dims)
    if ((dim.axes & axes) != 0)
      axes |= dim.axes;
  return axes;
}

const Expr &Tile::coordinate(Point point, int axis) const {
  auto [dim, place] = axisPlaces[axis];
  return positionOf(point, dims[dim]).coordinates[place];
}

Expr Tile::isInside(Point point, AxisSet axes) const {
  Expr inside = 1;
  for (const Dim &dim : dims)
    if ((dim.axes & axes) != 0)
      inside = inside && positionOf(point, dim).isInside;
  return inside;
}

Team Tile::team(AxisSet axes) const {
  Team team;
  for (size_t number = 0; number < dims.size(); ++number) {
    const Dim &dim = dims[number];
    int threads = tiling.dims[number].threads;
    if ((dim.axes & axes) == 0) {
      team.group = team.group + dim.thread * team.groups;
      team.groups *= threads;
      continue;
    }
    auto isPowerOfTwo = [](int value) { return std::has_single_bit(static_cast<unsigned>(value)); };
    int inWarp = 1;
    if (isPowerOfTwo(dim.threadStride) &&
        (isPowerOfTwo(threads) || dim.threadStride * threads % warpSize == 0))
      inWarp = std::clamp(warpSize / dim.threadStride, 1, threads);
    team.lane = team.lane + mod(dim.thread, inWarp) * team.lanes();
    for (int bit = 1; bit < inWarp; bit *= 2)
      team.laneBits.push_back(bit * dim.threadStride);
    team.slot = team.slot + floorDiv(dim.thread, inWarp) * team.slots;
    team.slots *= threads / inWarp;
    if (tiling.dims[number].clustered) {
      team.cluster = tiling.clusterSize();
      team.rank = dim.block;
    }
  }
  return team;
}

Expr Tile::leads(AxisSet axes, bool inEachPart) const {
  Expr isFirst = 1;
  for (size_t number = 0; number < dims.size(); ++number) {
    const Dim &dim = dims[number];
    // The threads of a dimension without axes all hold the same points.
    if (dim.axes != 0 && (dim.axes & axes) == 0)
      continue;
    isFirst = isFirst && eq(dim.thread, 0);
    if (!inEachPart || tiling.dims[number].clustered)
      isFirst = isFirst && eq(dim.block, 0);
  }
  return isFirst;
}

Expr Tile::part(AxisSet axes) const {
  Expr number = 0;
  for (size_t dim = dims.size(); dim-- > 0;)
    if ((dims[dim].axes & axes) != 0 && !tiling.dims[dim].clustered)
      number = number * dims[dim].blocks + dims[dim].block;
  return number;
}

int Tile::lanesAlong(AxisSet axes) const {
  for (const TileDim &dim : tiling.dims)
    if ((dim.axisSet() & axes) != 0)
      return dim.lanes;
  return 1;
}

} // namespace fusec
