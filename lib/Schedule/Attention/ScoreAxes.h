// What the matchers share: how nests meet a matrix of scores, and the axes that join them.
#pragma once

#include "Attention.h"

namespace fusec {

/// How a nest runs over a contiguous matrix of scores.
struct ScoreAxes {
  const Nest *nest = nullptr;
  AxisRun rows, keys;
  AxisRun head; ///< The axes that the scores lack.

  /// Each of the nest's axes in the attention's. Its head becomes the axis `other`.
  Coordinates joinedAxes(const Attention &attention, int other) const;
};

/// For an access at `offset` that varies along `axes`, to rows of so many `keys`.
std::optional<ScoreAxes> scoreAxes(const Nest &nest, const Expr &offset, AxisSet axes,
                                   const Expr &keys);

/// Those of an attention's nest, if the views agree on the rows and a kernel takes such heads.
std::optional<Shape> joinedExtents(std::span<const ScoreAxes> views, const Expr &keys,
                                   const Expr &depth, const Expr &columns);

/// Sets the attention's batch and queries.
void divideRows(Attention &attention);

std::vector<Value> opsWhere(const Nest &nest, const std::function<bool(const NestOp &)> &holds);
/// The nest's last reduction, if it is one of `count` and a sum in f32.
Value lastSum(const Nest &nest, size_t count);
Value soleLoad(const Nest &nest, int tensor);
bool onlyStores(const Nest &nest, const std::vector<NestTensor> &tensors);

} // namespace fusec
