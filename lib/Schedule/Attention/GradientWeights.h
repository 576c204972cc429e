// The left factors of a gradient's sums, for a strip of rows and a tile of keys.
#pragma once

#include "ScoreTile.h"

namespace fusec {

class GradientWeights {
public:
  /// `row` is the strip's first.
  GradientWeights(const AttentionContext &context, const KeyRange &range, const AttentionItem &item,
                  const Expr &row);

  /// Issues the loads that a step's weights need.
  void startStep(const Expr &step);
  /// From the variables of the two products: for each sum, its weights in the order of `sumIndex`.
  std::vector<Tuple> weigh(std::span<const int> products, std::span<const int> secondProducts);

private:
  bool isByKey(Value value) const;

  KernelBuilder &b;
  const Attention &attention;
  const Gradient &gradient;
  ScoreTile scores;
  std::vector<int> ownOps;     ///< What each thread evaluates at its own points.
  std::vector<Value> keyLoads; ///< Those that are the same for all rows.
};

} // namespace fusec
