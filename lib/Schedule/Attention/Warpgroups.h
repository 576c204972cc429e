// What the kernels of warpgroups share: the rings, their producer, and the products.
#pragma once

#include "FactorRing.h"
#include "KeyRange.h"

#include <deque>

namespace fusec {

/// One warp fills the rings, running ahead into the block's next items. Each other warpgroup takes
/// 64 of an item's rows.
class Warpgroups {
public:
  Warpgroups(const AttentionContext &context, const ItemOrder &order);

  /// `round` counts the block's items, as the queries' rings do.
  void forEachItem(const std::function<void(const AttentionItem &, const Expr &round)> &body);
  /// Once for each of the attention's groups. `base` is the first step's number in the rings.
  using RangeBody = std::function<void(const AttentionItem &place, const KeyRange &,
                                       const Expr &base, const Expr &group)>;
  void forEachRange(const AttentionItem &item, const RangeBody &body);
  void forEachStep(const KeyRange &range, int first,
                   const std::function<void(const Expr &step)> &body);

  /// Warpgroups issue their products in turns, so that one multiplies while the others do not.
  void awaitTurn();
  void passTurn();
  /// After the last item.
  void finish();

  /// These two start a product, after a fence and before a commit.
  void score(const std::vector<int> &scores, const OperandTile &rows, const OperandTile &keyTile,
             int headAxis);
  void mix(const std::vector<int> &sums, const std::vector<int> &weights, const OperandTile &right);
  /// Variables for the weights of a step, and how those get them.
  std::vector<int> newWeights();
  void pack(const std::vector<int> &variables, const Tuple &weights);

  const int count; ///< Of the warpgroups that multiply.
  FactorRing queries, keys, values;
  std::optional<FactorRing> secondQueries;
  /// From here on, only the threads that multiply run.
  Expr warp, group;
  std::deque<Epilogue> epilogues; ///< For each result.

private:
  void produce(const AttentionItem &item, const Expr &round);

  const AttentionContext &context;
  KernelBuilder &b;
  const ItemOrder &order;
  int steps = 0; ///< A variable: those that the rings have seen, modulo their period.
};

} // namespace fusec
