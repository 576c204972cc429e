// An emulated thread's life, and its ordinary accesses.
#include "Cluster.h"
#include "fusec/Support/Error.h"

#include <cstring>

namespace fusec::emulator {

Thread::Thread(Cluster &cluster, int number)
    : cluster(cluster), number(number), rank(number / cluster.launch.kernel.threads) {}

void Thread::reset() {
  view = cluster.order.firstView(number);
  state = {.maySeePriorKernels = !cluster.launch.kernel.launchesEarly};
  state.sums.resize(cluster.needs.sums);
}

// UBSan would look for a signature in the bytes before the kernel, which may be unmapped.
#if defined(FUSEC_SANITIZE) && defined(__clang__)
[[clang::no_sanitize("function")]]
#endif
void Thread::run() {
  const KernelLaunch &launch = cluster.launch;
  launch.code(this, launch.arguments.data(), indexInBlock(), cluster.firstBlock + rank);
  end();
}

void Thread::end() {
  if (!state.stores.isIdle())
    checked(*state.lastStore, [] {
      throw Fault{"the thread ends while this store may still read shared memory: CommitStores "
                  "and StoreGroups must follow it"};
    });
  if (!state.products.isIdle())
    checked(*state.lastProduct, [] {
      throw Fault{"the thread ends while this product may still run: CommitProducts and a "
                  "WarpgroupWait must follow it"};
    });
  state.hasEnded = true;
  // A GPU's barriers never wait for threads that have ended. In a kernel without an `Exit`, relying
  // on that is a bug, so it is left to show as a deadlock.
  if (cluster.needs.hasExit)
    cluster.excuse(*this);
}

int Thread::indexInBlock() const { return number - rank * cluster.launch.kernel.threads; }
Event Thread::now() const { return {view.thread.agent, cluster.order.now()}; }
Block &Thread::ownBlock() const { return cluster.blocks[rank]; }

std::string Thread::describe(const Instr &instr, std::string_view problem) const {
  const Kernel &kernel = cluster.launch.kernel;
  return fmt::format("in kernel {}, block {}, thread {}, at `{}`: {}", kernel.name,
                     cluster.firstBlock + rank, indexInBlock(), toString(kernel, instr), problem);
}

void Thread::noteFailure(const Instr &instr, std::string_view problem) {
  cluster.failure = std::make_exception_ptr(InternalError(describe(instr, problem)));
}

void Thread::pause(const Instr &instr) {
  waitingAt = &instr;
  fiber->pause();
}

void Thread::checkPriorKernels() const {
  if (!state.maySeePriorKernels)
    throw Fault{"global memory is touched before the wait for prior kernels"};
}

Block &Thread::reach(int targetRank) const {
  if (targetRank < 0 || targetRank >= std::ssize(cluster.blocks))
    throw Fault{fmt::format("the cluster has no block of rank {}", targetRank)};
  if (targetRank != rank && !view.sees({Order::clusterBarrier, 1}))
    throw Fault{fmt::format("no cluster barrier has shown that rank {} has started", targetRank)};
  return cluster.blocks[targetRank];
}

void Thread::load(const HostAccess &access, void *to) {
  checked(*access.instr, [&] {
    if (access.space == Space::Global) {
      if (const auto *load = std::get_if<instr::Load>(access.instr); !load || !load->isEarly)
        checkPriorKernels();
      std::memcpy(to, cluster.launch.memory.locate(access, false), access.bytes);
      return;
    }
    Block &block = reach(access.clusterRank.value_or(rank));
    block.memory.read(access.address, access.bytes, {view, now()}, to);
    if (&block != &ownBlock())
      block.noteVisit(now(), *access.instr);
  });
}

void Thread::store(const HostAccess &access, const void *from) {
  checked(*access.instr, [&] {
    if (access.space == Space::Global) {
      checkPriorKernels();
      std::memcpy(cluster.launch.memory.locate(access, true), from, access.bytes);
    } else if (access.mbarrier) {
      send(access, from);
    } else {
      Block &block = reach(access.clusterRank.value_or(rank));
      block.memory.write(access.address, access.bytes, {view, now()}, from);
      if (&block != &ownBlock())
        block.noteVisit(now(), *access.instr);
    }
  });
}

void Thread::send(const HostAccess &access, const void *from) {
  Block &block = reach(access.clusterRank.value_or(rank));
  Mbarrier &mbarrier = mbarrierToSignal(block, *access.mbarrier, true);
  block.memory.write(access.address, access.bytes,
                     {view, mbarrier.storesLanded(), Accessor::Kind::Sent}, from);
  block.noteVisit(mbarrier.copiesLanded(), *access.instr);
  if (mbarrier.countBytes(view, access.bytes))
    cluster.wake(mbarrier.blocked);
}

void Thread::sync(const Instr &sync) {
  using Kind = instr::Sync::Kind;
  const int pending = std::get<instr::Sync>(sync).pending;
  checked(sync, [&] {
    switch (std::get<instr::Sync>(sync).kind) {
    case Kind::Warp:
      meetWarp(sync, [this](std::span<Thread> warp) { cluster.synchronize(warp); });
      break;
    case Kind::Block: waitForBlock(sync); break;
    case Kind::ClusterArrive: arriveAtCluster(true); break;
    case Kind::ClusterStarted: arriveAtCluster(false); break;
    case Kind::ClusterWait: waitForCluster(sync); break;
    case Kind::PriorKernels: state.maySeePriorKernels = true; break;
    case Kind::ReleaseNext: break;
    case Kind::MbarrierFence: fenceMbarriers(); break;
    case Kind::ProxyFence: cluster.order.noteProxyFence(view); break;
    case Kind::AsyncCopies:
      state.copies.commit();
      waitForCopies(0);
      break;
    case Kind::CommitCopies: state.copies.commit(); break;
    case Kind::CopyGroups: waitForCopies(pending); break;
    case Kind::CommitStores: state.stores.commit(); break;
    case Kind::StoreGroups: view.stores.time = state.stores.wait(pending); break;
    case Kind::WarpgroupFence:
      meetWarp(sync);
      state.warpgroupFence = cluster.order.tick();
      break;
    case Kind::CommitProducts:
      meetWarp(sync);
      state.products.commit();
      break;
    }
  });
}

void Thread::trap(const Instr &trap) {
  cluster.failure = std::make_exception_ptr(
      Error("device-side assertion failed: " + std::get<instr::Trap>(trap).message));
  pause(trap);
}

} // namespace fusec::emulator
