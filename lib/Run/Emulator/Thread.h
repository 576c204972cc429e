// An emulated thread: what each of its accesses and synchronizations does, and what it checks.
#pragma once

#include "Exchange.h"
#include "Fault.h"
#include "Fiber.h"
#include "Groups.h"
#include "Mbarrier.h"
#include "Mma.h"
#include "SharedMemory.h"
#include "fusec/CodeGen/HostJit.h"

namespace fusec::emulator {

class Cluster;
struct Block;
struct Meeting;

class Thread final : public HostThread {
public:
  /// Threads are numbered through the cluster.
  Thread(Cluster &cluster, int number);

  // Thread.cpp
  void load(const HostAccess &access, void *to) override;
  void store(const HostAccess &access, const void *from) override;
  void sync(const Instr &sync) override;
  void trap(const Instr &trap) override;

  // Barriers.cpp
  void namedBarrier(const Instr &barrier, int id) override;
  void initMbarrier(const Instr &init, int offset) override;
  void arrive(const Instr &arrive, int offset, int expectedBytes,
              std::optional<int> clusterRank) override;
  void wait(const Instr &wait, int offset, int parity) override;

  // Copies.cpp
  void asyncCopy(const HostAccess &to, const HostAccess *from) override;
  void tensorCopy(const HostAccess &shared, const int32_t *corner, uint32_t multicast) override;

  // Warp.cpp
  bool elect(const Instr &elect) override;
  uint32_t shuffle(const Instr &shuffle, uint32_t word, int lane) override;
  Fragments loadFragments(const HostAccess &row) override;
  void storeFragments(const HostAccess &row, const Fragments &given) override;
  void multiplyFragments(const Instr &multiply, FragmentProduct &operands) override;

  // Warpgroup.cpp
  void warpgroupMultiply(const Instr &multiply, std::array<int, 2> starts, const Fragments &left,
                         bool accumulates) override;
  void warpgroupWait(const Instr &wait) override;
  void setRegisters(const Instr &set) override;
  uint32_t readSum(int variable) override;
  void writeSum(int variable, uint32_t bits) override;

private:
  friend class Cluster;

  struct PendingCopy {
    int64_t to;
    int bytes;
    const std::byte *from; ///< Null for zeros.
    Time start;
  };
  /// A variable that warpgroup products add to.
  struct Sum {
    uint32_t bits = 0;
    Time used = 0;                  ///< Last, by anything but a product.
    Time multiplied = 0;            ///< The start of the last product.
    const Instr *product = nullptr; ///< That product, until a wait names the variable.
  };
  /// What starts afresh in each block.
  struct State {
    bool maySeePriorKernels = false;
    bool hasEnded = false;
    Time clusterArrivals = 0, clusterWaits = 0;
    Time warpgroupFence = 0;
    int registers = 0;
    Groups copies, stores, products;
    std::vector<PendingCopy> pendingCopies;
    const Instr *lastStore = nullptr, *lastProduct = nullptr;
    std::vector<Sum> sums; ///< By variable.
    const Mbarrier *awaited = nullptr;
  };

  // Thread.cpp
  void reset();
  void run();
  void end();
  /// Runs `action`, and stops the launch if it throws a `Fault`.
  template <typename Action> void checked(const Instr &instr, Action action) {
    try {
      action();
      return;
    } catch (const Fault &fault) {
      noteFailure(instr, fault.message);
    }
    pause(instr);
  }
  void noteFailure(const Instr &instr, std::string_view problem);
  void pause(const Instr &instr);
  std::string describe(const Instr &instr, std::string_view problem) const;
  int indexInBlock() const;
  Event now() const;
  Block &ownBlock() const;
  /// Throws a `Fault` unless that block is known to have started.
  Block &reach(int targetRank) const;
  void checkPriorKernels() const;
  void send(const HostAccess &access, const void *from);

  // Barriers.cpp
  void waitForBlock(const Instr &instr);
  void arriveAtCluster(bool releases);
  void waitForCluster(const Instr &instr);
  void fenceMbarriers();
  /// The mbarrier, after checks that this thread may count for its current phase.
  Mbarrier &mbarrierToSignal(Block &block, int offset, bool needsFence) const;

  // Copies.cpp
  void waitForCopies(int pending);
  void loadTensor(const HostAccess &shared, std::span<const std::byte> box, int swizzleBytes,
                  Block &block);

  // Warp.cpp
  /// Gives the warp or warpgroup to the last of its threads to arrive, and nothing to the others.
  std::span<Thread> gather(Meeting &meeting, const Instr &instr, int size);
  /// Waits for all `size` threads. The last to arrive does `exchange` for them all.
  void meet(Meeting &meeting, const Instr &instr, int size, const Exchange &exchange);
  void meetWarp(const Instr &instr, const Exchange &exchange = {});
  static void transposeFragments(std::span<Thread> warp);
  /// Between a row for each lane and a part of each fragment for each lane.
  static void spreadRows(std::span<Thread> warp);
  static void collectRows(std::span<Thread> warp);

  // Warpgroup.cpp
  void meetWarpgroup(const Instr &instr, const Exchange &exchange);
  void checkSumsAreReady(const instr::WarpgroupMultiply &multiply) const;
  void multiplyForWarpgroup(const Instr &multiply, std::span<Thread> warpgroup);
  Sum &useSum(int variable);

  Cluster &cluster;
  int number, rank;
  View view;
  State state;
  Fiber *fiber = nullptr; ///< From the thread's start to its end.
  const Instr *waitingAt = nullptr;

  // What the thread offers to its warp or warpgroup, and then what it receives.
  uint32_t shuffled = 0;
  int sourceLane = 0;
  Fragments fragments{};
  FragmentProduct *product = nullptr; ///< On the thread's stack, while it waits.
  std::array<int, 2> factorStarts{};
  bool keepsSums = false;
};

} // namespace fusec::emulator
