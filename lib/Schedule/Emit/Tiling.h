// How a nest's points are dealt to blocks, threads and registers. Every template ends in one.
#pragma once

#include "fusec/Fusion/Nest.h"
#include "fusec/Kernel/Operands.h"

namespace fusec {

/// The widest load or store of one thread.
constexpr int mostVectorBytes = 16;

/// Some axes, flattened and cut into tiles of `repeats * threads` vectors of `lanes` points.
struct TileDim {
  std::vector<int> axes; ///< Outermost first.
  int lanes = 1;
  int threads = 1;
  int repeats = 1;
  /// The blocks that share the dimension. Without it there is one for each tile.
  std::optional<Expr> blocks;
  bool loops = false;     ///< Each block walks over its share of the tiles; else it has one.
  bool clustered = false; ///< The blocks form a cluster, and combine their results.
  /// If set, vectors start where this offset plus the position is a multiple of `lanes`. The points
  /// before the first whole vector and after the last are handled one by one. Under a loop
  /// over rows, all rows of a block must start alike.
  std::optional<Expr> peelTo;
  /// A vector's worth of points at the end is peeled too, which lets operands that start elsewhere
  /// in a vector be loaded unaligned.
  bool hasMargin = false;
  int64_t leastExtent = 0; ///< Which the variant requires, so that points below it need no mask.

  AxisSet axisSet() const {
    AxisSet set = 0;
    for (int axis : axes)
      set |= only(axis);
    return set;
  }
  int tilePoints() const { return lanes * threads * repeats; }
  Expr tileCount(const Nest &nest) const { return ceilDiv(nest.size(axisSet()), tilePoints()); }
};

/// Where unclustered blocks share a reduced dimension, a Reduce gives one block's part, and the
/// nest's offsets tell the parts apart by the variable of this family.
constexpr char partFamily = 'p';

/// The shortest asynchronous copy.
constexpr int leastAsyncBytes = 4;

/// Beside side reductions, shared memory holds the rows of this iteration and of the next.
constexpr int prefetchStages = 2;

struct Tiling {
  std::vector<TileDim> dims; ///< Neighbouring threads differ in the first, and so on.
  AxisSet sideAxes = 0;      ///< Those of the side reductions, if there are any.
  /// Loads that are copied to shared memory once, where each pass of a loop finds them.
  std::vector<int> stashed;
  bool copiesAsync = false; ///< Fills the stash before the first pass, not during it.
  /// Beside side reductions: loads too short for an asynchronous copy are prefetched into
  /// registers.
  bool queuesShortLoads = false;
  /// Side sums also carry their rounding errors, which takes twice the registers.
  bool compensates = false;
  bool chainsProducts = false; ///< A short sum adds each product to its total, by one FMA.
  /// Narrow elements of dense tensors pass through shared memory; see `Staging`. The dimensions are
  /// a whole row of single points, and the rows.
  bool isStaged = false;
  bool keepsRowOrder =
      false; ///< Staged rows follow the threads, for the loads that are not staged.
  /// Loads that are contiguous along the second dimension; see `loadTransposed`.
  std::vector<int> transposed;
  bool fetchesLines = false; ///< A warp loads parts of cache lines, and its neighbours the rest.
  int maxSharedBytes = 0;    ///< Needed where the stash's size is symbolic.

  int vectorBytes = mostVectorBytes;
  bool mayRequireStrides = true;
  bool fitsAnySize = false; ///< Takes 64-bit indices wherever 32 bits might not do.

  bool reversed = false; ///< Starts at the end, which the kernel before left in the cache.
  bool mayLaunchEarly = true;
  int minBlocksPerSm = 1;

  int threads() const {
    int count = 1;
    for (const TileDim &dim : dims)
      count *= dim.threads;
    return count;
  }
  int clusterSize() const {
    for (const TileDim &dim : dims)
      if (dim.clustered)
        return static_cast<int>(dim.blocks->constantTerm());
    return 1;
  }
  Expr blocksAlong(const TileDim &dim, const Nest &nest) const {
    return dim.blocks.value_or(dim.tileCount(nest));
  }
  Expr blocks(const Nest &nest) const {
    Expr count = 1;
    for (const TileDim &dim : dims)
      count = count * blocksAlong(dim, nest);
    return count;
  }
};

} // namespace fusec
