// Kernels on their way through LLVM to PTX.
#pragma once

#include "fusec/CodeGen/Toolkit.h"
#include "fusec/Kernel/Kernel.h"
#include "fusec/Kernel/Target.h"
#include "fusec/Support/Error.h"

#include <memory>

namespace fusec {

/// Where the origins of instructions stand in the graph's file.
struct SourceLines {
  std::filesystem::path file;
  std::vector<SourceLoc> byOrigin;
};

class GpuModule {
public:
  /// Emits LLVM IR in which each kernel is an entry point of the same name. With `lines`, it has
  /// debug locations.
  GpuModule(std::span<const Kernel> kernels, Target target,
            const std::optional<SourceLines> &lines = {});
  GpuModule(GpuModule &&) noexcept;
  GpuModule &operator=(GpuModule &&) noexcept;
  ~GpuModule();

  /// Links what the kernels need of libdevice, if anything, and simplifies.
  void optimize(const Toolkit &toolkit);
  /// The LLVM IR as it stands.
  std::string toString() const;
  /// Follows `optimize`. It rewrites the IR, so it comes last. If any kernel is specific to the
  /// architecture, so is the PTX, as for sm_90a.
  std::string emitPtx();
  /// Follows `emitPtx`: the same for later GPUs, without the specific kernels. Empty if none is.
  const std::string &portablePtx() const;

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace fusec
