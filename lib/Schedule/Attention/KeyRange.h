// The tiles of keys that an item walks over.
#pragma once

#include "Context.h"
#include "ItemOrder.h"

namespace fusec {

/// Every warp that needs it works it out for itself, with all its lanes.
class KeyRange {
public:
  KeyRange(const AttentionContext &context, const AttentionItem &item, const Expr &parts);

  /// The keys of a step. Those past the range's end, or before 0, do not exist.
  Segment segment(const Expr &step) const;
  /// Likewise, but it may hold keys past the range's end if that lets loads be vectors.
  Segment scoredSegment(const Expr &step) const;
  /// Whether some row's bounds cut through the step's keys.
  Expr isCut(const Expr &step) const;

  Expr steps; ///< For warpgroups, at least 1.
  Expr mostSteps;
  /// TMA cannot leave out the values past a cache's length, and they may be NaN. So the last
  /// tile ends there, and the first may start before 0.
  const bool endsAtBound;
  Reg isPlain; ///< Absent if unknown.

private:
  const AttentionContext &context;
  Expr start, end;
  Expr commonStart, commonEnd; ///< All rows see the keys between them.
};

} // namespace fusec
