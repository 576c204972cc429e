// Independent nests in as few launches as their parameters fit in.
#pragma once

#include "Planner.h"

namespace fusec {

/// For one of the groups of `groupIntoLaunches`. Each nest gets a range of blocks, and like nests
/// share their code.
Steps planGroup(std::span<const Nest> nests, Planner &planner);

} // namespace fusec
