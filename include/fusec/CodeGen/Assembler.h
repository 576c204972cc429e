// Runs ptxas and fatbinary.
#pragma once

#include "fusec/CodeGen/Toolkit.h"
#include "fusec/Kernel/Target.h"
#include "fusec/Support/Error.h"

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

/// ptxas would run a kernel's warpgroup products one at a time, mostly for want of registers.
class SerializedProducts : public InternalError {
public:
  using InternalError::InternalError;
};

struct Cubin {
  std::string bytes;
  std::map<std::string, KernelResources, std::less<>> resources; ///< By the kernel's name.
};

/// PTX for sm_90a gives a cubin for sm_90a. A failure is an `Error` that holds ptxas's message, and
/// a note that warpgroup instructions will be slow is an `InternalError`.
Cubin assemble(std::string_view ptx, Target target, const Toolkit &toolkit,
               const AssemblerOptions &options = {});

struct FatbinImage {
  Target target;
  std::string_view cubin, ptx; ///< Each is left out if empty. PTX for sm_90a marks both so.
};

std::string makeFatbin(std::span<const FatbinImage> images, const Toolkit &toolkit);

/// An image from which the driver can load `ptx`: a fatbin, which compresses it some eight times.
/// It is the text itself if that is short, or if the toolkit lacks fatbinary, as CUDA 12's wheels
/// do.
std::string compressPtx(const std::string &ptx, Target target, const Toolkit &toolkit);

} // namespace fusec
