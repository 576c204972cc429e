// Compiles kernels for the CPU, as functions that run one thread.
#pragma once

#include "fusec/Kernel/Kernel.h"

#include <memory>

namespace fusec {

struct HostAccess {
  const Instr *instr = nullptr;
  Space space = Space::Global;
  int bytes = 0;
  int64_t base = 0;
  int64_t address = 0;
  std::optional<int> clusterRank;
};

/// Does for a compiled kernel all that is not arithmetic. Accesses that are masked off do not
/// arrive here. No function may throw, since the kernel cannot be unwound.
class HostThread {
public:
  virtual ~HostThread() = default;

  virtual void load(const HostAccess &access, void *to) = 0;
  virtual void store(const HostAccess &access, const void *from) = 0;
  /// `from` is null if the copy is masked off.
  virtual void asyncCopy(const HostAccess &to, const HostAccess *from) = 0;
  virtual uint32_t shuffle(const Instr &shuffle, uint32_t word, int lane) = 0;
  virtual void sync(const Instr &sync) = 0;
  /// Does not return.
  virtual void trap(const Instr &trap) = 0;
};

/// Takes one argument for each scalar parameter and each element of an array.
using HostKernel = void (*)(HostThread *host, const uint64_t *arguments, int thread, int block);

class HostJit {
public:
  HostJit();
  ~HostJit();

  /// The function lives as long as the compiler, and refers to `kernel`.
  HostKernel compile(const Kernel &kernel);

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace fusec
