// A product, a softmax and a product as one kernel, whose scores never leave the registers.
#pragma once

#include "../Planner.h"

#include "fusec/Fusion/Strided.h"

namespace fusec {

/// What a kernel for gradients does in place of a softmax. It recomputes the weights from the log
/// of their total, and sums products of its keys or its values with something made of those.
struct Gradient {
  struct Sum {
    Value weight, sum;
    bool takesKeys = false; ///< Or else the values.
  };

  Value logTotal, power; ///< The second is the exponential of the softmax's input less the first.
  /// Optional: a second factor for each row, and its product with a value.
  Value secondQuery, secondProduct;
  std::vector<Sum> sums;
  /// For the gradients of keys and values, the kernel's rows are the graph's keys. Its "keys" and
  /// "values" are then the graph's queries and the result's gradient.
  bool isTransposed = false;
};

/// The nests as one. It weights the values by the exponentials, and divides afterwards.
///
/// The softmax takes `scale * score + bias` for the keys from `firstKey` to before `endKey` that
/// are `shown`, and -inf for all others.
struct Attention {
  /// The axes are those of the rows of scores, then one of extent 1, the keys, the
  /// queries' head and the values'.
  Nest nest;
  DType type = DType::BF16; ///< Of the factors.
  /// The rows along `queries` share their keys and values, as the heads of a group do too.
  AxisRun batch, queries;
  int keyAxis = 0;
  AxisRun groups; ///< Each row walks over its keys once for each point of these.

  Value query, key, value;
  Value product;      ///< Of a query and a key.
  Value peak, total;  ///< The softmax's largest input, and the sum of its exponentials.
  Value weighted;     ///< The sum of the values times the exponentials.
  Value weightFactor; ///< Optional: multiplies an exponential there, as dropout does.
  std::optional<Gradient> gradient; ///< In place of those four.

  Value input; ///< Of the softmax.
  Value score;
  double scale = 1;       ///< Positive.
  Value bias, shown;      ///< Optional. Neither depends on the product.
  Value firstKey, endKey; ///< For each row: i64, from 0 to the count of keys.
  /// Optional, for each row: whether all keys within its bounds are shown, with a bias of 0.
  Value isPlain;

  /// Has an extent of 1, and stands for the queries if no rows share their keys.
  int unitAxis() const { return static_cast<int>(nest.extents.size()) - 4; }
  int depthAxis() const { return unitAxis() + 2; }
  int columnAxis() const { return unitAxis() + 3; }

  Expr size(const AxisRun &run) const { return nest.size(toSet(run)); }
  const Expr &keys() const { return nest.extents[keyAxis]; }
  /// A head's size, in whole instructions.
  int paddedSize(int axis) const {
    constexpr int step = 16;
    return static_cast<int>(ceilDiv(nest.extents[axis], step).constantTerm()) * step;
  }
  bool boundsVaryWithQueries() const {
    return ((nest[firstKey].axes | nest[endKey].axes) & toSet(queries)) != 0;
  }
  bool hasSecondProduct() const { return gradient && gradient->secondProduct; }
  /// The axis of each result's columns.
  std::vector<int> resultAxes() const;
  bool needsLoads(Value root) const;
};

/// For nests that each read the one store of the nest before, which no other nest does.
std::optional<Attention> asAttention(const Nest &scoring, const Nest &softmax, const Nest &mixing,
                                     const Planner &planner);

/// For all the nests around some scores, in order, and the tensors that only those touch. Gives an
/// attention for each kernel, or none.
std::vector<Attention> asAttentionGradients(std::span<const Nest> nests, const std::set<int> &own,
                                            const Planner &planner);

} // namespace fusec
