// How a row along the contiguous axis is dealt out to threads.
#pragma once

#include "NestLayout.h"

namespace fusec {

constexpr int threadsForOneLine = 8;
/// Below this, the peeled points would be much of a row.
constexpr int64_t shortestPeeledRow = 128;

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
/// The longest rows that variants are made for: the length if it is fixed, else powers of two.
std::vector<int64_t> lengthClasses(const Expr &length, int64_t least, int64_t most);

} // namespace fusec
