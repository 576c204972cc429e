// Nests that are a batch of matrix products, with work on the factors and on the results.
#pragma once

#include "fusec/Fusion/Strided.h"

namespace fusec {

/// `products[i][batch, m, n] = sum over k of left[batch, m, k] * rights[i][batch, k, n]`
///
/// The ops that vary along K make the factors. All others are the epilogue, which may reduce along
/// M or along N, but cannot go back over what it has reduced. Two products, as of a gate or of the
/// halves of a rotation, share the left factor.
struct Matmul {
  Nest nest;
  DType type = DType::BF16; ///< The factors round to it.
  AxisRun batch, m, n, k;
  Value left;
  std::vector<Value> rights, products;
  std::vector<int> reductions; ///< The epilogue's, which all run over the same axes.

  Expr size(const AxisRun &run) const { return nest.size(toSet(run)); }
  /// Those of the products.
  AxisSet resultAxes() const { return toSet(batch) | toSet(m) | toSet(n); }
  /// Whether an op with these axes is in the epilogue and varies from column to column.
  bool variesByColumn(AxisSet axes) const;
  /// Whether the epilogue repeats an op with these axes for each element of a tile. It does so even
  /// for one that the batch shares, such as a position's embedding.
  bool isPerElement(AxisSet axes) const;
  /// Whether, at the hints, the smallest tiles would be fewer than the multiprocessors.
  bool hasFewResults() const;
  /// Whether it is an f32 product so small that a reduction ends before a tiled kernel would.
  Expr isBriefAsReduction(const Expr &multiprocessors) const;
  /// Roughly, for one element of a product.
  int epilogueInstructions() const;
  /// What the epilogue holds beside the sums, for each pair of elements in one column: their loads,
  /// and the total of a reduction.
  int epilogueBytes() const;
};

/// Whether any Reduce is a contraction.
bool hasContraction(const Nest &nest);

/// The nest as a matrix product, or why it is none. Its `nest` has online reductions.
std::variant<Matmul, std::string> asMatmul(const Nest &nest,
                                           const std::vector<NestTensor> &tensors);

/// The nest with ordinary sums in place of its contractions.
Nest withoutContractions(Nest nest);

} // namespace fusec
