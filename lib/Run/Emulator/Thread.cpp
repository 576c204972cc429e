// What each access and synchronization of an emulated thread does, and what it checks.
#include "Cluster.h"
#include "Fault.h"
#include "fusec/Run/Runner.h"

#include <cstring>

namespace fusec::emulator {
namespace {

using Vector = std::array<std::byte, 16>;

} // namespace

Thread::Thread(Cluster &cluster, int16_t number, int16_t rank)
    : cluster(cluster), clock{{number, rank}} {}

// UBSan would look for a signature in the bytes before the kernel, which may be unmapped.
#if defined(FUSEC_SANITIZE) && defined(__clang__)
[[clang::no_sanitize("function")]]
#endif
void Thread::run() {
  const KernelLaunch &launch = cluster.launch;
  clock = {{clock.thread, clock.block}};
  maySeePriorKernels = !launch.kernel.launchesEarly;
  copies.clear();
  launch.code(this, launch.arguments.data(), indexInBlock(), blockInGrid());
}

int Thread::indexInBlock() const {
  return clock.thread - clock.block * cluster.launch.kernel.threads;
}

int Thread::blockInGrid() const { return cluster.firstBlock + clock.block; }

std::string Thread::describe(const Instr &instr, std::string_view problem) const {
  const Kernel &kernel = cluster.launch.kernel;
  return fmt::format("in kernel {}, block {}, thread {}, at `{}`: {}", kernel.name, blockInGrid(),
                     indexInBlock(), toString(kernel, instr), problem);
}

template <typename Action> void Thread::checked(const Instr &instr, Action action) {
  try {
    return action();
  } catch (const Fault &fault) {
    cluster.failure = std::make_exception_ptr(InternalError(describe(instr, fault.message)));
  }
  pause(instr);
}

void Thread::pause(const Instr &instr) {
  waitingAt = &instr;
  fiber->pause();
}

std::byte *Thread::globalBytes(const HostAccess &access, bool writes) const {
  if (!maySeePriorKernels)
    throw Fault{"global memory is touched before the wait for prior kernels"};
  return cluster.launch.memory.locate(access, writes);
}

SharedMemory &Thread::sharedMemory(const HostAccess &access) const {
  const int rank = access.clusterRank.value_or(clock.block);
  if (rank < 0 || rank >= std::ssize(cluster.blocks))
    throw Fault{fmt::format("the cluster has no block of rank {}", rank)};
  Cluster::Block &block = cluster.blocks[rank];
  if (rank != clock.block) {
    if (clock.clusterWaits == 0)
      throw Fault{fmt::format("no cluster barrier has shown that rank {} has started", rank)};
    if (clock.clusterArrivals >= block.usedUntil) {
      block.usedUntil = clock.clusterArrivals + 1;
      block.lastRemoteAccess = access.instr;
    }
  }
  return block.memory;
}

void Thread::load(const HostAccess &access, void *to) {
  checked(*access.instr, [&] {
    if (access.space == Space::Global)
      std::memcpy(to, globalBytes(access, false), access.bytes);
    else
      sharedMemory(access).read(access, clock, to);
  });
}

void Thread::store(const HostAccess &access, const void *from) {
  checked(*access.instr, [&] {
    if (access.space == Space::Global)
      std::memcpy(globalBytes(access, true), from, access.bytes);
    else
      sharedMemory(access).write(access, clock, from);
    if (const auto *store = std::get_if<instr::Store>(access.instr); store && store->mailbox)
      cluster.blocks[access.clusterRank.value_or(0)].mail[clock.clusterWaits] += access.bytes;
  });
}

void Thread::asyncCopy(const HostAccess &to, const HostAccess *from) {
  checked(*to.instr, [&] {
    // The data may land at any time, so the old contents are gone at once.
    Vector poison;
    poison.fill(poisonByte);
    sharedMemory(to).write(to, clock, poison.data());
    copies.push_back({to, from ? globalBytes(*from, false) : nullptr});
  });
}

void Thread::finishCopies() {
  const Vector zeros{};
  for (const PendingCopy &copy : copies)
    sharedMemory(copy.to).write(copy.to, clock, copy.from ? copy.from : zeros.data());
  copies.clear();
}

void Thread::meetWarp(const Instr &instr, const std::function<void(std::span<Thread>)> &exchange) {
  checked(instr, [&] {
    const size_t number = clock.thread / warpSize;
    if (!cluster.arrive(cluster.warps[number], instr, warpSize))
      return;
    const std::span warp = std::span(cluster.threads).subspan(number * warpSize, warpSize);
    exchange(warp);
    cluster.wake(warp);
  });
  pause(instr);
}

void Thread::waitForBlock(const Instr &instr) {
  const std::span<Thread> block = cluster.threadsOfBlock(clock.block);
  if (cluster.arrive(cluster.blocks[clock.block].barrier, instr, static_cast<int>(block.size())))
    cluster.wake(block);
  pause(instr);
  ++clock.blockBarriers;
}

void Thread::arriveAtCluster(bool releases) {
  if (clock.clusterArrivals++ != clock.clusterWaits)
    throw Fault{"the thread arrives at the cluster barrier twice without a wait"};
  Cluster::Barrier &barrier = cluster.barrier;
  barrier.releases |= releases;
  if (++barrier.arrived < std::ssize(cluster.threads))
    return;
  cluster.ready.insert(cluster.ready.end(), barrier.waiting.begin(), barrier.waiting.end());
  const uint32_t completed = barrier.completed + 1;
  barrier = {.completed = completed, .released = barrier.releases ? completed : barrier.released};
}

void Thread::waitForCluster(const Instr &instr) {
  if (clock.clusterArrivals != clock.clusterWaits + 1)
    throw Fault{"the thread waits at the cluster barrier without having arrived"};
  Cluster::Barrier &barrier = cluster.barrier;
  (barrier.completed < clock.clusterArrivals ? barrier.waiting : cluster.ready).push_back(this);
  pause(instr);
  ++clock.clusterWaits;
  clock.acquired = barrier.released;
}

/// As a barrier. With another count of bytes, a GPU would go on too early or never.
void Thread::waitForMail(const Instr &instr) {
  arriveAtCluster(true);
  waitForCluster(instr);
  const int received = cluster.blocks[clock.block].mail[clock.clusterWaits - 1];
  if (received != std::get<instr::Sync>(instr).bytes)
    throw Fault{fmt::format("the block has received {} bytes of mail", received)};
}

void Thread::sync(const Instr &sync) {
  using Kind = instr::Sync::Kind;
  checked(sync, [&] {
    switch (std::get<instr::Sync>(sync).kind) {
    case Kind::Block: waitForBlock(sync); break;
    case Kind::ClusterArrive: arriveAtCluster(true); break;
    case Kind::ClusterStarted: arriveAtCluster(false); break;
    case Kind::ClusterWait: waitForCluster(sync); break;
    case Kind::AsyncCopies: finishCopies(); break;
    case Kind::PriorKernels: maySeePriorKernels = true; break;
    case Kind::Mail: waitForMail(sync); break;
    case Kind::OpenMailbox:
    case Kind::ReleaseNext: break;
    }
  });
}

void Thread::trap(const Instr &trap) {
  cluster.failure = std::make_exception_ptr(
      Error("device-side assertion failed: " + std::get<instr::Trap>(trap).message));
  pause(trap);
}

} // namespace fusec::emulator
