// Small nests that a kernel with a block for each row can go on to run, with a barrier before each.
#pragma once

#include "../Planner.h"

namespace fusec {

/// Tilings for as many of the first `nests` as can follow a kernel whose block `r`, of `threads`
/// threads, has written the `r`-th of `rows` equal parts of the tensor `written`. In each tiling,
/// a block reads only what it has written itself or what earlier kernels have.
std::vector<Candidate> tileFollowers(int written, const Expr &rows, int threads,
                                     std::span<const Nest> nests,
                                     const std::vector<NestTensor> &tensors);

} // namespace fusec
