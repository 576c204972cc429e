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
  std::optional<int> clusterRank, mbarrier;
};

/// One lane's part of four fragments.
using Fragments = std::array<uint32_t, 4>;

/// One lane's operands of an `instr::MultiplyFragments`.
struct FragmentProduct {
  std::array<uint32_t, 4> sums;
  Fragments left;
  std::array<uint32_t, 2> right;
};

/// Does for a compiled kernel all that is not arithmetic. Accesses that are masked off do not
/// arrive here. No function may throw, since the kernel cannot be unwound.
class HostThread {
public:
  virtual ~HostThread() = default;

  virtual void load(const HostAccess &access, void *to) = 0;
  virtual void store(const HostAccess &access, const void *from) = 0;
  virtual void sync(const Instr &sync) = 0;
  /// Does not return.
  virtual void trap(const Instr &trap) = 0;

  virtual void namedBarrier(const Instr &barrier, int id) = 0;
  virtual void initMbarrier(const Instr &init, int offset) = 0;
  virtual void arrive(const Instr &arrive, int offset, int expectedBytes,
                      std::optional<int> clusterRank) = 0;
  virtual void wait(const Instr &wait, int offset, int parity) = 0;

  /// `from` is null if the copy is masked off.
  virtual void asyncCopy(const HostAccess &to, const HostAccess *from) = 0;
  virtual void tensorCopy(const HostAccess &shared, const int32_t *corner, uint32_t multicast) = 0;

  virtual bool elect(const Instr &elect) = 0;
  virtual uint32_t shuffle(const Instr &shuffle, uint32_t word, int lane) = 0;
  virtual Fragments loadFragments(const HostAccess &row) = 0;
  virtual void storeFragments(const HostAccess &row, const Fragments &fragments) = 0;
  virtual void multiplyFragments(const Instr &multiply, FragmentProduct &product) = 0;

  /// Takes the offsets at which the factors start. A left that is in registers has fragments
  /// instead.
  virtual void warpgroupMultiply(const Instr &multiply, std::array<int, 2> starts,
                                 const Fragments &left, bool accumulates) = 0;
  virtual void warpgroupWait(const Instr &wait) = 0;
  virtual void setRegisters(const Instr &set) = 0;
  /// The host keeps the variables that warpgroup products add to, so that it sees each use.
  virtual uint32_t readSum(int variable) = 0;
  virtual void writeSum(int variable, uint32_t bits) = 0;
};

/// Takes one argument for each scalar parameter, tensor map and element of an array.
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
