// The blocks that run together in the emulator; without clusters, that is a single block. Threads
// take turns in a random order, and each runs until it has to wait for others.
#pragma once

#include "Fiber.h"
#include "GlobalMemory.h"
#include "SharedMemory.h"

#include <array>
#include <deque>
#include <exception>
#include <map>
#include <random>

namespace fusec::emulator {

constexpr int warpSize = 32;

struct KernelLaunch {
  const Kernel &kernel;
  HostKernel code;
  std::vector<uint64_t> arguments;
  int sharedBytes;
  const GlobalMemory &memory;
};

class Cluster;

class Thread final : public HostThread {
public:
  Thread(Cluster &cluster, int16_t number, int16_t rank);

  void load(const HostAccess &access, void *to) override;
  void store(const HostAccess &access, const void *from) override;
  void asyncCopy(const HostAccess &to, const HostAccess *from) override;
  uint32_t shuffle(const Instr &shuffle, uint32_t word, int lane) override;
  Fragments loadFragments(const HostAccess &row) override;
  void multiplyFragments(const Instr &multiply, FragmentProduct &product) override;
  void sync(const Instr &sync) override;
  void trap(const Instr &trap) override;

private:
  friend class Cluster;

  struct PendingCopy {
    HostAccess to;
    const std::byte *from; ///< Null for zeros.
  };

  void run();
  /// Runs `action`, and stops the launch if it throws a `Fault`.
  template <typename Action> void checked(const Instr &instr, Action action);
  std::string describe(const Instr &instr, std::string_view problem) const;
  int indexInBlock() const;
  int blockInGrid() const;

  std::byte *globalBytes(const HostAccess &access, bool writes) const;
  SharedMemory &sharedMemory(const HostAccess &access) const;
  /// Waits for all lanes of the warp. The last to arrive does `exchange` for them all.
  void meetWarp(const Instr &instr, const std::function<void(std::span<Thread>)> &exchange);
  void finishCopies();
  void waitForBlock(const Instr &instr);
  void arriveAtCluster(bool releases);
  void waitForCluster(const Instr &instr);
  void waitForMail(const Instr &instr);
  void pause(const Instr &instr);

  Cluster &cluster;
  Clock clock;
  Fiber *fiber = nullptr; ///< From the thread's start to its end.
  const Instr *waitingAt = nullptr;
  bool maySeePriorKernels = false;
  uint32_t shuffled = 0; ///< The word offered, and then the word received.
  int sourceLane = 0;
  Fragments fragments{};              ///< The row offered, and then the fragments received.
  FragmentProduct *product = nullptr; ///< On the thread's stack, while it waits for its warp.
  std::vector<PendingCopy> copies;
};

class Cluster {
public:
  /// Adds to `stacks` if they are too few.
  Cluster(const KernelLaunch &launch, std::minstd_rand &random, std::deque<Stack> &stacks);

  /// Throws an `Error` for a trap, and an `InternalError` for a fault.
  void run(int firstBlock);

private:
  friend class Thread;

  /// A point that a number of threads must all reach, through the same instruction.
  struct Meeting {
    const Instr *instr = nullptr;
    int arrived = 0;
  };
  struct Block {
    SharedMemory memory;
    Meeting barrier;
    /// Other blocks may use the memory until this many cluster barriers have completed.
    uint32_t usedUntil = 0;
    const Instr *lastRemoteAccess = nullptr;
    std::map<uint32_t, int> mail; ///< The bytes sent to it, by the cluster barriers before them.
  };
  struct Barrier {
    int arrived = 0;
    bool releases = false;
    uint32_t completed = 0;
    uint32_t released = 0; ///< The last completed one that released writes.
    std::vector<Thread *> waiting;
  };

  void reset();
  void resumeAny();
  Fiber *takeFiber();
  /// Whether the caller is the last of `expected` threads to arrive.
  bool arrive(Meeting &meeting, const Instr &instr, int expected) const;
  void wake(std::span<Thread> group);
  void checkEnd() const;
  std::span<Thread> threadsOfBlock(int rank);

  const KernelLaunch &launch;
  std::minstd_rand &random;
  std::deque<Stack> &stacks;
  int firstBlock = 0;
  std::vector<Thread> threads;
  std::vector<Block> blocks;
  std::vector<Meeting> warps;
  Barrier barrier;

  std::vector<Thread *> ready;
  Thread *running = nullptr;
  /// A thread that never waits hands its fiber, still in the cache, to the next.
  std::deque<Fiber> fibers;
  std::vector<Fiber *> idleFibers;
  std::exception_ptr failure;
};

} // namespace fusec::emulator
