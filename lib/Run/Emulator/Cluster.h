// The blocks that run together in the emulator; without clusters, that is a single block. Threads
// take turns in a random order, and each runs until it has to wait for others.
#pragma once

#include "GlobalMemory.h"
#include "TensorMap.h"
#include "Thread.h"

#include <deque>
#include <exception>
#include <map>
#include <random>

namespace fusec::emulator {

struct KernelLaunch {
  const Kernel &kernel;
  HostKernel code;
  int sharedBytes;
  std::vector<uint64_t> arguments;
  GlobalMemory memory;
  std::map<int, TensorMap> tensorMaps; ///< By parameter.
};

/// A point that a number of threads must all reach, through the same instruction.
struct Meeting {
  const Instr *instr = nullptr;
  int arrived = 0;
};

/// A named barrier, or the cluster's.
struct SplitBarrier {
  int agent = 0;
  Time phase = 0;
  int arrived = 0, expected = 0;
  Release release;
  std::vector<Thread *> blocked;
};

struct Block {
  /// An access that must be over before the block ends.
  struct Visit {
    Time time;
    const Instr *instr;
  };

  SharedMemory memory;
  std::span<Thread> threads;
  Meeting barrier;
  int participants = 0; ///< In that barrier.
  std::map<int, SplitBarrier> namedBarriers;
  std::map<int, Mbarrier> mbarriers; ///< By offset.
  std::map<int, Visit> visits;       ///< The last of each agent.
  int spareRegisters = 0;            ///< Summed over the warpgroups, for one thread of each.
  const Instr *lastIncrease = nullptr;

  void noteVisit(Event end, const Instr &instr) { visits[end.agent] = {end.time, &instr}; }
};

class Cluster {
public:
  /// Adds to `stacks` if they are too few.
  Cluster(const KernelLaunch &launch, std::minstd_rand &random, std::deque<Stack> &stacks);

  /// Throws an `Error` for a trap, and an `InternalError` for a fault.
  void run(int firstBlock);

private:
  friend class Thread;

  /// What the kernel's instructions call for.
  struct Needs {
    explicit Needs(const Kernel &kernel);

    int grain = chunkBytes; ///< The smallest access to shared memory.
    bool hasExit = false;
    size_t sums = 0;
  };

  void reset();
  void resumeAny();
  Fiber *takeFiber();
  void wake(std::span<Thread> group);
  /// Empties the list.
  void wake(std::vector<Thread *> &blocked);
  void checkForDeadlock() const;
  void checkEnd(const Block &block) const;

  // Barriers.cpp
  void arrive(Meeting &meeting, const Instr &instr) const;
  /// Orders the accesses of those of the threads that have not ended.
  void synchronize(std::span<Thread> group);
  /// Each lets the waiters go if nobody is missing.
  void tryOpen(Block &block);
  void tryOpenClusterBarrier();
  /// Barriers no longer wait for the thread.
  void excuse(const Thread &thread);

  const KernelLaunch &launch;
  const Needs needs;
  std::minstd_rand &random;
  std::deque<Stack> &stacks;
  int firstBlock = 0;
  Order order;
  std::vector<Thread> threads;
  std::vector<Block> blocks;
  /// By warp. A warpgroup uses the place of its first.
  std::vector<Meeting> warps, warpgroups;
  SplitBarrier barrier;
  int participants = 0;  ///< In the barrier's next phase.
  Acquire previousPhase; ///< Of the barrier.

  std::vector<Thread *> ready;
  Thread *running = nullptr;
  /// A thread that never waits hands its fiber, still in the cache, to the next.
  std::deque<Fiber> fibers;
  std::vector<Fiber *> idleFibers;
  std::exception_ptr failure;
};

} // namespace fusec::emulator
