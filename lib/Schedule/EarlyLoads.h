// Lets a kernel load its weights while the kernel before it still runs.
#pragma once

#include "fusec/Kernel/Kernel.h"

#include <set>

namespace fusec {

/// Moves the kernel's first loads through these parameters ahead of its wait for prior kernels. No
/// launch may write what they point to.
void loadBeforeWaiting(Kernel &kernel, const std::set<int> &weightParameters);

} // namespace fusec
