// Runs ptxas and fatbinary.
#pragma once

#include "fusec/CodeGen/Toolkit.h"
#include "fusec/Kernel/Target.h"

namespace fusec {

struct AssemblerOptions {
  bool lineInfo = false;
  std::vector<std::string> ptxasArguments;
};

/// What one thread of a kernel uses.
struct KernelResources {
  int registers = 0;
  int stackBytes = 0;
  int spillStoreBytes = 0;
  int spillLoadBytes = 0;
};

struct Cubin {
  std::string bytes;
  std::map<std::string, KernelResources, std::less<>> resources; ///< By the kernel's name.
};

/// A failure is an `Error` that holds ptxas's message.
Cubin assemble(std::string_view ptx, Target target, const Toolkit &toolkit,
               const AssemblerOptions &options = {});

struct FatbinImage {
  Target target;
  std::string_view cubin;
  std::string_view ptx; ///< Left out if empty.
};

std::string makeFatbin(std::span<const FatbinImage> images, const Toolkit &toolkit);

} // namespace fusec
