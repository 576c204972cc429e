// The scores of a strip of queries and a tile of keys, from their products to the softmax's input.
#pragma once

#include "KeyRange.h"

namespace fusec {

class ScoreTile {
public:
  /// `row` is the strip's first.
  ScoreTile(const AttentionContext &context, const KeyRange &range, const AttentionItem &item,
            Expr row);

  /// Moves to a step's keys, and issues the loads that their scores need.
  void start(const Expr &step);
  /// Issues the loads that `roots` need beside the products and the softmax.
  void load(std::span<const Value> roots);
  /// Turns the step's products, in those variables, into the softmax's input over `scale`.
  void finish(std::span<const int> products);

  Points &points() { return *own; }
  /// The step's keys, two of every 64 for each lane. What is the same for all queries takes fewer
  /// loads and registers there.
  Points &keys();
  /// An f32 that is the same for all queries, times `factor`, at each of this thread's keys.
  Tuple atColumns(Value value, double factor = 1);

  const double scale; ///< What is left of the attention's after the bias.

private:
  /// Of one of a thread's two rows.
  struct Bounds {
    Reg firstKey, endKey;
  };

  Reg number(double value) { return b.constant(Literal::ofFloat(DType::F32, value)); }
  /// Replaces each of a step's variables by what `change` makes of its value, its row and its
  /// point.
  void update(std::span<const int> variables,
              const std::function<Reg(Reg, const Bounds &, Point)> &change);
  /// Which of this thread's keys the point has.
  size_t columnOf(Point point) const;
  Reg scoreAt(Point point);
  /// For a mask that is the same for all queries: which of this thread's keys show, a bit for each.
  Tuple shownBits();
  void applyMask(std::span<const int> scores);
  void applyBounds(std::span<const int> scores);

  const AttentionContext &context;
  KernelBuilder &b;
  const Attention &attention;
  const KeyRange &range;
  const AttentionItem item;
  const Expr firstRow;
  std::array<Bounds, 2> rows;
  // Of the latest step.
  Segment segment;
  Expr isCut;
  std::unique_ptr<Points> own, sharedKeys;
};

/// The ops that `roots` need, but for `given` and what only those need.
std::vector<int> opsBetween(const Nest &nest, std::span<const Value> roots,
                            std::span<const Value> given);

} // namespace fusec
