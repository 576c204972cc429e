// The batched product that matrix products, convolutions and attention are all made of.
#pragma once

#include "fusec/Ops/Maths.h"
#include "fusec/Ops/Trace.h"

namespace fusec {

/// A name for each axis of a tensor, as in einsum. None repeats.
using Labels = std::vector<int>;

/// `count` labels from `first` on.
Labels labelRange(int first, int count);

/// Joins lists of labels or sizes.
template <typename T> std::vector<T> chain(std::initializer_list<std::vector<T>> lists) {
  std::vector<T> all;
  for (const std::vector<T> &list : lists)
    all.insert(all.end(), list.begin(), list.end());
  return all;
}

struct Factor {
  Val value;
  Labels labels;

  /// The value with its axes in the given order.
  Val ordered(const Labels &order) const;
};

/// Multiplies factors of one dtype and sums over the labels that `result` lacks. An axis of a
/// literal 1 broadcasts. The result has the dtype `type`, by default that of the sum.
Val contract(const Factor &a, const Factor &b, const Labels &result,
             std::optional<DType> type = {});
/// As `contract`, whose sums lie in memory as a batch of matrices. These lie in the result's order.
Val contractInOrder(const Factor &a, const Factor &b, const Labels &result,
                    std::optional<DType> type = {});

/// `x`, marked as too large to be stored whole: see `prim::Reindex::inSlabs`.
Val inSlabs(const Val &x);

/// PyTorch's `matmul`, in the operands' opmath type.
Val matmul(const Val &a, const Val &b);
/// `x` times the transpose of `weight`, plus `bias`, in their opmath type.
Val linear(const Val &x, const Val &weight, const std::optional<Val> &bias);

/// Gives `x` back, or fails unless it has the dtype of `model`.
const Val &expectTypeOf(const Val &model, const Val &x);
/// Requires an axis of `x` to have `size`, which it does not broadcast to.
void expectAxis(const Val &x, int axis, const Expr &size);

} // namespace fusec
