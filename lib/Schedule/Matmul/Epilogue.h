// All that a warp does with its finished sums.
#pragma once

#include "Points.h"
#include "StagedStores.h"

namespace fusec {

/// A warp's share of a tile.
struct WarpTile {
  Expr batch, split;
  std::vector<Expr> strips; ///< The first row of each.
  Expr column;              ///< The first.
  /// Variables, for each strip. The products follow each other, each in the order of `sumIndex`.
  std::vector<std::vector<int>> sums;
  /// For each strip and each of the context's `rowTotals`, those of a thread's two rows.
  std::vector<std::vector<Tuple>> rowTotals;
};

/// How many partial results each of the epilogue's reductions leaves.
Expr reductionParts(const Matmul &matmul, const MatmulTiling &tiling);

class Epilogue {
public:
  /// `staging` is where this warp's buffers start.
  Epilogue(const MatmulContext &context, const Expr &staging);

  /// `awaitSums` is called once the first loads are on their way.
  void run(const WarpTile &tile, const std::function<void()> &awaitSums);
  /// Before the warp ends.
  void finish() { stores.finish(); }

private:
  /// Some columns of one strip.
  struct Chunk {
    int strip = 0;
    int first = 0, columns = 0;
  };

  std::vector<Chunk> chunksOf(const WarpTile &tile) const;
  StripPlace placeOf(const WarpTile &tile, const Chunk &chunk) const;
  std::unique_ptr<Points> start(const StripPlace &place);
  void defineSums(Points &points, const WarpTile &tile, const Chunk &chunk);
  void reduce(Points &points, const StripPlace &place, bool endsStrip);
  /// Those that follow from the context's `rowTotals`.
  void storeRowResults(Points &points);

  const MatmulContext &context;
  KernelBuilder &b;
  const Matmul &matmul;
  StagedStores stores;
  AxisSet reduced = 0;
  std::vector<int> earlyLoads; ///< With the ops that they need; none of them needs a sum.
  std::vector<int> roots;      ///< What is wanted at each point.
  std::vector<const Sink *> pointSinks, reducedSinks;
  std::vector<std::vector<Tuple>> totals; ///< For each reduction and each of a thread's rows.
};

} // namespace fusec
