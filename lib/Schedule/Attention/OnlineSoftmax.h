// The softmax of a strip of queries, taken a tile of keys at a time.
#pragma once

#include "ScoreTile.h"

namespace fusec {

class OnlineSoftmax {
public:
  /// `row` is the strip's first.
  OnlineSoftmax(const AttentionContext &context, const KeyRange &range, const AttentionItem &item,
                const Expr &row);

  /// Issues the loads that a step's weights need.
  void startStep(const Expr &step);
  /// Turns the step's products, in those variables, into weights.
  void weigh(std::span<const int> products);
  /// Brings what was summed with earlier weights to the scale of the latest.
  void rescale(std::span<const int> sums);
  /// The strip, for the epilogue.
  WarpTile finish(std::vector<int> sums);

private:
  /// A thread has two rows.
  struct Row {
    /// Variables. The peak lacks the scale, and the total is over this thread's keys alone.
    int peak = 0, shift = 0, total = 0;
    Reg correction; ///< Of the latest step.
  };

  Reg number(double value) { return b.constant(Literal::ofFloat(DType::F32, value)); }
  void exponentiate(Row &row, Tuple &terms);
  Reg combine(Combiner combiner, const Tuple &terms, bool acrossLanes);

  const AttentionContext &context;
  KernelBuilder &b;
  const Attention &attention;
  const AttentionItem item;
  const Expr firstRow;
  ScoreTile scores;
  std::array<Row, 2> rows;
};

} // namespace fusec
