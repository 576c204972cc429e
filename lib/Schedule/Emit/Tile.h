// The points of a nest that one thread holds.
#pragma once

#include "KernelBuilder.h"
#include "Tiling.h"

namespace fusec {

/// The threads that hold different points of some axes, and equal points of the others.
struct Team {
  std::vector<int> laneBits; ///< Those of a lane's number that tell members of one warp apart.
  Expr lane;                 ///< This thread's number among those members.
  int slots = 1;             ///< How many such sets of lanes the team has in a block.
  Expr slot;
  int groups = 1; ///< How many teams a block has.
  Expr group;
  int cluster = 1; ///< How many blocks the team spans.
  Expr rank;

  int lanes() const { return 1 << laneBits.size(); }
};

/// A choice of one position along each dimension of the tile.
using Point = int;

class Tile {
public:
  /// Where a thread is along one dimension.
  struct Place {
    Expr thread;
    Expr start; ///< The tile's first position, a multiple of the lanes.
    Expr part;  ///< In a reduction along the dimension.
    /// If set, only the positions from 0 to below this exist, and the start may be anywhere.
    std::optional<Expr> end;
  };

  Tile(KernelBuilder &b, const Nest &nest, const Tiling &tiling, Reg block);
  /// For a kernel that deals tiles to its threads itself.
  Tile(const Nest &nest, const Tiling &tiling, std::span<const Place> places);

  /// The looping dimension whose axes are among `axes`, or -1.
  int loopingDim(AxisSet axes) const;
  Expr iterations(int dim) const;
  bool hasEdges(int dim) const { return tiling.dims[dim].peelTo.has_value(); }
  /// These two move a looping dimension to one of its block's tiles, or to its peeled points.
  void moveTo(int dim, const Expr &iteration);
  void moveToEdges(int dim);

  /// The points that differ along `axes`, in the order of their positions.
  std::vector<Point> points(AxisSet axes) const;
  /// The first point that agrees with `point` along `axes`.
  Point project(Point point, AxisSet axes) const;
  /// `axes`, and the other axes of the dimensions that they lie in.
  AxisSet closure(AxisSet axes) const;
  const Expr &coordinate(Point point, int axis) const;
  /// These count along a dimension's flattened axes.
  Expr extent(int dim) const { return product(dims[dim].extents); }
  const Expr &position(Point point, int dim) const { return positionOf(point, dims[dim]).flat; }
  Expr firstPosition(int dim) const { return dims[dim].tile * tiling.dims[dim].tilePoints(); }
  /// Whether the point lies within the nest along `axes`.
  Expr isInside(Point point, AxisSet axes) const;

  Team team(AxisSet axes) const;
  /// Whether this is the first thread along `axes`, in its block or else in the whole grid.
  Expr leads(AxisSet axes, bool inEachPart) const;
  /// The number of this block's part of the reductions over `axes`.
  Expr part(AxisSet axes) const;
  int lanesAlong(AxisSet axes) const;

private:
  struct Position {
    Expr flat;
    Coordinates coordinates;
    Expr isInside;
  };
  struct Dim {
    AxisSet axes = 0;
    Shape extents;
    Expr thread, block, blocks, tile;
    int threadStride = 1;
    int pointStride = 1;
    std::vector<Position> positions;
  };

  /// The points before the first whole vector, in two forms, and the number of whole vectors.
  struct Peel {
    Expr head, boundedHead, vectors;
  };
  Peel peel(int dim) const;
  void addDims(const Nest &nest);
  void addVectors(int dim, const Expr &tile);
  void addVectorsFrom(int dim, const Expr &firstVector);
  void addBoundedPoints(int dim, const Expr &start, const Expr &end);
  void addEdges(int dim);
  const Position &positionOf(Point point, const Dim &dim) const;
  int digit(Point point, const Dim &dim) const;

  const Tiling &tiling;
  std::vector<Dim> dims;
  std::vector<int> capacities;                 ///< The most positions that each dimension has.
  std::vector<std::pair<int, int>> axisPlaces; ///< Each axis's dimension, and place within it.
};

} // namespace fusec
