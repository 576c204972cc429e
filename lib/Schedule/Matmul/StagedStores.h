// Stores narrow results through shared memory, since a lane's two columns are too few bytes.
#pragma once

#include "Points.h"

namespace fusec {

/// Some columns of a strip.
struct StripPlace {
  Segment rows, columns;
  std::vector<Segment> fixed; ///< The batch, and K.
};

/// Each warp has buffers of its own, so no warp waits for another.
class StagedStores {
public:
  StagedStores(const MatmulContext &context, Expr staging);

  bool takes(const Sink &sink) const;
  void beginTile() { uses = 0; }
  /// `points` are those of the strip, where the sink's value can be computed.
  void store(const Sink &sink, Points &points, const StripPlace &place);
  void finish();

private:
  /// Whether the sink is contiguous along M. The lines of its buffers are then columns.
  bool transposes(const Sink &sink) const;
  SwizzledTile takeBuffer(const Sink &sink);
  void write(const SwizzledTile &buffer, bool isTransposed, const Points &points,
             const std::vector<Reg> &values);
  void storeByThreads(const Sink &sink, const SwizzledTile &buffer, const StripPlace &place);

  const MatmulContext &context;
  KernelBuilder &b;
  const Matmul &matmul;
  Expr staging;
  std::vector<bool> needsSum;
  std::map<const Sink *, TensorCopier> copiers;
  int uses = 0; ///< Of buffers, in this tile.
};

} // namespace fusec
