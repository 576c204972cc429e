// The points of a product's nest that a thread holds, and the values there.
#pragma once

#include "../Emit/Evaluator.h"
#include "MatmulTiling.h"

namespace fusec {

/// What the parts of a product's kernel share.
struct MatmulContext {
  KernelBuilder &b;
  Buffers &buffers;
  const Matmul &matmul;
  const std::vector<Operand> &operands;
  const MatmulTiling &tiling;
  std::optional<int> factorSums; ///< The tensor for the parts of the left factor's sums.
  /// Reductions that the kernel computes beside the sums, one for each row, as of a softmax.
  std::vector<Value> rowTotals;

  /// The ops whose values the kernel gives to the epilogue.
  std::vector<int> givenOps() const;
  /// If a window ends before K does: the steps that have terms, at one point of the batch.
  std::optional<Expr> usedSteps(const Expr &batch) const;
  /// In the stage that starts at byte `stage`. The tiles of the rights follow each other as one
  /// tile would, so one instruction can take all.
  OperandTile tileIn(const Expr &stage, size_t operand) const;
  Expr lane() const { return mod(b.thread(), warpSize); }
};

/// How `length` points from `start` on are dealt along some flattened axes.
struct Segment {
  AxisRun axes;
  Expr start;
  int length = 1;
  int lanes = 1;
  Expr part;               ///< The number of these points' share in a reduction along the axes.
  std::optional<Expr> end; ///< As in a `Tile::Place`.
};

/// A rectangle of points that `threads` threads share. Neighbouring threads differ along `inner`,
/// in which at most `innerThreads` lie. Each of `fixed` is one point of some further axes.
class Points {
public:
  Points(const MatmulContext &context, const Expr &thread, int threads, int innerThreads,
         const Segment &inner, const Segment &outer, const std::vector<Segment> &fixed);
  Points(const Points &) = delete;
  Points &operator=(const Points &) = delete;

  /// Issues the loads that `roots` need.
  void load(std::span<const int> roots) { values.issueLoads(values.pending(roots)); }
  /// From the rectangle's corner.
  Expr innerPosition(Point point) const { return tile.position(point, 0) - innerStart; }
  Expr outerPosition(Point point) const { return tile.position(point, 1) - outerStart; }

  const Tiling tiling;
  const Tile tile;
  Evaluator values;
  const std::vector<Point> inners, outers; ///< Each point is the sum of one of each.

private:
  Expr innerStart, outerStart;
};

/// The points of a strip, dealt as tensor cores deal their sums: a lane has two of every eight
/// columns, in two rows.
std::unique_ptr<Points> stripPoints(const MatmulContext &context, const Segment &rows,
                                    Segment columns, const std::vector<Segment> &fixed);

/// Where among a strip's sums a thread has those of its `row`, 0 or 1, and its `column`.
inline size_t sumIndex(size_t row, size_t column) { return column / 2 * 4 + row * 2 + column % 2; }

/// The values of expressions in the batch's axes, at one of its points.
Coordinates atBatch(const MatmulContext &context, const Coordinates &expressions,
                    const Expr &batch);

} // namespace fusec
