// How a row along the contiguous axis is dealt out to threads.
#pragma once

#include "NestLayout.h"

namespace fusec {

constexpr int threadsForOneLine = 8;
/// Below this, the peeled points would be much of a row.
constexpr int64_t shortestPeeledRow = 96;

struct RowShape {
  int threads = 1;
  int repeats = 1;
};

/// Wastes few lanes, and prefers fewer threads that each have more loads in flight.
RowShape shapeRow(int64_t vectors, int mostRepeats, int leastThreads);
/// How many vectors make up `points` of a thread's.
int repeatsFor(const NestLayout &layout, const Vectors &vectors, int points);
/// With as many rows to a block as fit in `blockThreads`, and at least one.
Tiling rowTiling(const NestLayout &layout, const Vectors &vectors, RowShape shape,
                 int blockThreads);

/// The rows that one variant is made for.
struct RowClass {
  int64_t shortest = 0, longest = 0;
  Vectors vectors;
};

/// How rows that do not start on whole vectors may be read. Best is to stage all accesses, then to
/// peel, then to stage some, and then to take single points.
struct OddRows {
  bool mayStage = false;
  bool mayPeel = false;
  int mostPeeledLanes = mostVectorLanes;
};

/// The eighths of a power of two that get classes too, where idle lanes would cost much.
using Eighths = std::function<std::vector<int>(int64_t power, bool isAligned)>;

/// Best first: the length if it is fixed, else powers of two from `least` to `most` and some
/// lengths between them.
std::vector<RowClass> rowClasses(const NestLayout &layout, int64_t least, int64_t most,
                                 const std::function<OddRows(int64_t longest)> &oddRows,
                                 const Eighths &between);

} // namespace fusec
