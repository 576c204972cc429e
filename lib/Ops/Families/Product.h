// The batched product that matrix products, convolutions and attention are all made of.
#pragma once

#include "Chain.h"
#include "fusec/Ops/Maths.h"
#include "fusec/Ops/Trace.h"

namespace fusec {

/// A name for each axis of a tensor, as in einsum. None repeats.
using Labels = std::vector<int>;

/// `count` labels from `first` on.
Labels labelRange(int first, int count);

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
/// As `contract`, but the sums are laid out in the order of `result`. `contract` lays them out as a
/// batch of matrices, and returns a permuted view.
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
/// Requires an axis of `x` to have exactly `size`; an axis of 1 does not broadcast.
void expectAxis(const Val &x, int axis, const Expr &size);

} // namespace fusec
