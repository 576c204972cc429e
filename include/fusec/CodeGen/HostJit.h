// Compiles kernels for the CPU, as functions that run one thread.
#pragma once

#include "fusec/Kernel/Kernel.h"

#include <array>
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

/// One lane's part of four fragments.
using Fragments = std::array<std::array<uint16_t, 2>, 4>;

/// One lane's operands of an `instr::MultiplyFragments`.
struct FragmentProduct {
  std::array<float, 4> sums;
  Fragments left;
  std::array<std::array<uint16_t, 2>, 2> right;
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
  virtual Fragments loadFragments(const HostAccess &row) = 0;
  virtual void multiplyFragments(const Instr &multiply, FragmentProduct &product) = 0;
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
