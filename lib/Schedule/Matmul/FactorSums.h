// The sums of a factor along K, such as a bias's gradient beside that of the weights. The product's
// spare warps add them up from its stages, so the factor is read only once.
#pragma once

#include "Points.h"
#include "TileOrder.h"

namespace fusec {

/// Whether `sums` does no more along K than to add up that operand, which must not be K-major.
bool sumsOperand(const Nest &sums, const Matmul &matmul, const Operand &operand);

/// Each tile of a row adds some of its steps, and leaves one part.
inline Expr factorSumParts(const TileOrder &order) {
  return order.splits * order.columnTiles * order.tiling.clusterColumns;
}
/// The sums in each part.
inline Expr factorSumLength(const TileOrder &order) {
  return order.rowTiles * order.tiling.clusterRows * order.tiling.rows;
}

/// The nest with its sum taken over the parts in `tensor`.
Nest withPartsOfFactorSums(const Nest &sums, int tensor, const TileOrder &order);

/// One warp's sums, for one panel of the left factor and one tile.
class FactorSummer {
public:
  FactorSummer(const MatmulContext &context, const TileOrder &order, const TilePlace &place,
               Expr panel);

  /// `step` counts from the start of K.
  void add(const OperandTile &tile, const Expr &step);
  void store();

private:
  const MatmulContext &context;
  const TileOrder &order;
  const TilePlace &place;
  Expr row; ///< This lane's first, in the tile.
  std::vector<int> sums;
};

} // namespace fusec
