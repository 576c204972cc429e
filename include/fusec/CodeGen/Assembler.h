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
  std::string_view cubin, ptx; ///< Each is left out if empty.
};

std::string makeFatbin(std::span<const FatbinImage> images, const Toolkit &toolkit);

/// An image from which the driver can load `ptx`: a fatbin, which compresses it some eight times.
/// It is the text itself if that is short, or if the toolkit lacks fatbinary, as CUDA 12's wheels
/// do.
std::string compressPtx(const std::string &ptx, Target target, const Toolkit &toolkit);

} // namespace fusec
