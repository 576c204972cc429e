// Independent pointwise nests in one launch.
#pragma once

#include "Planner.h"

namespace fusec {

/// The program's nests by launch, in an order in which those can run.
std::vector<std::vector<int>> groupIntoLaunches(const NestProgram &program);

/// Each nest gets a range of blocks. Nests that differ only in tensors and sizes share their code.
Steps planPacked(std::span<const Nest> nests, Planner &planner);

} // namespace fusec
