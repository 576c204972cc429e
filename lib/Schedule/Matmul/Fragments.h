// From tiles in shared memory to products by mma.sync.
#pragma once

#include "../Emit/Fold.h"
#include "Operands.h"

namespace fusec {

/// A factor in shared memory, in any layout that keeps each vector of its lines together.
struct FactorTile {
  static FactorTile of(KernelBuilder &b, const OperandTile &tile);

  DType type = DType::BF16;
  bool isKMajor = true;
  std::function<Address(const Expr &row, const Expr &k)> at;
  std::optional<int> end; ///< Along K. Fragments have zeros from there on.
};

/// `count` elements along K of one row.
Tuple loadRun(KernelBuilder &b, const FactorTile &tile, const Expr &first, const Expr &k,
              int count);

/// The four fragments of 16 rows and one instruction's K. A left's go down first, and a right's
/// along K.
Tuple loadFragments(KernelBuilder &b, const FactorTile &tile, const Expr &first, int k,
                    bool isLeft);

/// Adds a product to the variables of a strip's `group` of eight columns.
void accumulate(KernelBuilder &b, std::span<const int> sums, size_t group, const Tuple &left,
                const Tuple &right);

} // namespace fusec
