// Brings a tile of any operand to shared memory, with the threads of a block.
#pragma once

#include "Points.h"

namespace fusec {

/// The elements that a thread takes in a row: as many as fill 16 bytes of the operand's memory, or
/// as its alignment at the hints allows.
int lanesPerLoad(const Matmul &matmul, const Operand &operand);
bool hasWholeVectors(const Matmul &matmul, const Operand &operand);

/// The operand's element at a point, or 0 past the end of K.
Reg operandAt(const MatmulContext &context, const Operand &operand, Points &points, Point point);

/// A plain load is copied asynchronously. Anything else passes through registers, and its loads are
/// issued at once. Shared memory is written only from `finish` on.
class OperandLoader {
public:
  OperandLoader(const MatmulContext &context, const Operand &operand, OperandTile tile,
                Segment rows, Segment k, const Expr &batch);

  bool isAsync() const { return !copies.empty(); }
  void finish();

private:
  Address placeOf(Point point) const;
  void loadIndices(Segment inner, Segment outer, const Expr &batch);
  void planAsyncCopies();

  const MatmulContext &context;
  const Operand &operand;
  OperandTile tile;
  std::unique_ptr<Points> points;
  std::vector<std::pair<Point, Chunk>> copies; ///< Each with its first point.
};

} // namespace fusec
