// The version of the PTX ISA that a module declares. A driver refuses one newer than its own.
#pragma once

#include "fusec/Kernel/Kernel.h"
#include "fusec/Kernel/Target.h"

#include <span>

namespace fusec::codegen {

// A version is an integer, as in LLVM: 78 is 7.8.

/// That of CUDA 12.1, from which LLVM may pick instructions, unless the target needs a newer one.
int newestPtxVersion(Target target);

/// The oldest that allows the target, the kernels' parameters, and any PTX of the user's in them.
int ptxVersionFor(std::span<const Kernel> kernels, Target target);

/// Makes `ptx` declare the oldest version, from `least` up, that has all its instructions.
void declareOldestVersion(std::string &ptx, Target target, int least);

} // namespace fusec::codegen
