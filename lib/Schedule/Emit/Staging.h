// Moves a block's tile between global and shared memory in whole vectors, wherever its rows start.
// Threads then take single elements from shared memory, which costs L2 nothing.
#pragma once

#include "Buffers.h"
#include "Tile.h"

namespace fusec {

/// Whether rows along `axes` are always shorter than a warp, and so would leave many lanes idle.
bool areTinyRows(const Nest &nest, AxisSet axes);

/// Whether a tiling that `isStaged` takes this access through shared memory: its elements are
/// narrow or its rows tiny, and they follow each other as the tiling's rows and columns do.
bool isStaged(const Nest &nest, const Tiling &tiling, const NestOp &op);
bool isStaged(const Nest &nest, const Tiling &tiling, const Sink &sink);

/// Each call concerns the tile's present position.
class Staging {
public:
  /// There is room for `slots` tiles of each load, and one of each store.
  Staging(KernelBuilder &b, Buffers &buffers, const Nest &nest, const Tiling &tiling,
          const Tile &tile, int slots);

  const std::vector<int> &loads() const { return stagedLoads; }
  /// Starts the copies. They need a wait and then a barrier.
  void fetch(const Expr &slot);
  /// Outside the nest, it gives whatever shared memory holds.
  Reg read(int load, Point point, const Expr &slot);

  bool takes(const Sink &sink) const { return sinkRegions.contains(&sink); }
  void write(const Sink &sink, Point point, Reg value);
  /// Stores what all threads have written. A barrier must come before the next write.
  void flush();

private:
  /// The tile's elements are those from `head` to below `end`, counted from an aligned `start`.
  struct Window {
    int lanes = 1;
    int capacity = 0; ///< A multiple of the lanes.
    Expr start, head, end;
  };

  Expr firstElement() const;
  int capacityFor(DType type) const;
  Window windowFor(DType type);
  Expr placeOf(Point point, DType type) const;
  Address global(int tensor, DType type, const Expr &offset);
  /// Each thread's whole vectors in the window, and single elements at its ends.
  void forEachPiece(const Window &window,
                    const std::function<void(const Expr &first, int count, Reg mask)> &visit);

  KernelBuilder &b;
  Buffers &buffers;
  const Nest &nest;
  const Tiling &tiling;
  const Tile &tile;
  std::vector<int> stagedLoads;
  std::map<int, Expr> loadRegions;
  std::map<const Sink *, Expr> sinkRegions;
};

} // namespace fusec
