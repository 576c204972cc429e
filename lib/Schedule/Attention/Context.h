// An attention as two matrix products, so that their loaders and their epilogue serve it too.
#pragma once

#include "../Matmul/Epilogue.h"
#include "ItemOrder.h"

namespace fusec {

struct AttentionProducts {
  AttentionProducts(const Attention &attention, const std::vector<NestTensor> &tensors);

  Matmul scoring;       ///< Queries times keys.
  Matmul secondScoring; ///< Second queries times values.
  Matmul mixing;        ///< Weights times values.
  /// In shared memory, each has a line for each query or key.
  Operand query, secondQuery, key, value;
};

/// One sum of products, and all that is stored of it.
struct AttentionResult {
  Matmul matmul;
  MatmulTiling tiling;
};

/// What the parts of an attention's kernel share.
struct AttentionContext {
  AttentionContext(KernelBuilder &b, Buffers &buffers, const Attention &attention,
                   const AttentionTiling &tiling);
  AttentionContext(const AttentionContext &) = delete;
  AttentionContext &operator=(const AttentionContext &) = delete;

  /// Only what varies within the kernel is worth holding.
  Expr held(const Expr &value, const Expr &extent) const {
    return value.hasIndices() ? b.hold(value, extent) : value;
  }
  /// Variables that start as 0, for a strip of so many columns.
  std::vector<int> newSums(int columns) const;
  /// Calls `body` with the item's place among the batch and the groups, for each of the groups.
  void
  forEachGroup(const AttentionItem &item,
               const std::function<void(const AttentionItem &, const Expr &group)> &body) const;

  KernelBuilder &b;
  const Attention &attention;
  const AttentionTiling &tiling;
  const AttentionProducts products;
  const std::vector<AttentionResult> results;
  const std::vector<Operand> operands;
  /// Their batch includes the attention's groups.
  const MatmulContext scoring, secondScoring, mixing;
  std::vector<MatmulContext> storing; ///< For each result.
};

} // namespace fusec
