// The first few positions of a sort of long rows, as `topk` needs them, in two launches.
#pragma once

#include "../Planner.h"

namespace fusec {

bool isPartialSort(const Nest &nest);

/// How many of the nests `later`, which come right after the partial sort, can run in its last
/// kernel: those that give each row a little work on what the same row has produced.
size_t countFollowers(const Nest &sort, std::span<const Nest> later, const Buffers &buffers);

/// Runs the partial sort and then its followers. Legal at every size and alignment.
Steps planPartialSort(const Nest &sort, std::span<const Nest> followers, Planner &planner);

} // namespace fusec
