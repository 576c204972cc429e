// How emulated threads wait for each other: at barriers of every scope, and at mbarriers.
#include "Cluster.h"

#include <fmt/core.h>

namespace fusec::emulator {
namespace {

constexpr int namedBarriers = 16;

Mbarrier &findMbarrier(Block &block, int offset, const View &user, bool needsFence) {
  const auto found = block.mbarriers.find(offset);
  if (found == block.mbarriers.end())
    Mbarrier::reportUninitialized(offset);
  found->second.checkInitialized(user, needsFence);
  return found->second;
}

SharedClock endPhase(SplitBarrier &barrier) {
  barrier.arrived = 0;
  return barrier.release.finish({barrier.agent, ++barrier.phase});
}

} // namespace

void Cluster::arrive(Meeting &meeting, const Instr &instr) const {
  if (meeting.arrived > 0 && meeting.instr != &instr)
    throw Fault{fmt::format("threads diverge: others wait at another `{}`",
                            toString(launch.kernel, *meeting.instr))};
  meeting.instr = &instr;
  ++meeting.arrived;
}

void Cluster::synchronize(std::span<Thread> group) {
  Release release;
  const Time now = order.tick();
  for (const Thread &thread : group)
    if (!thread.state.hasEnded)
      release.add(thread.view, now);
  const SharedClock clock = release.finish();
  for (Thread &thread : group)
    if (!thread.state.hasEnded)
      thread.view.clock = clock;
}

void Cluster::tryOpen(Block &block) {
  if (block.barrier.arrived == 0 || block.barrier.arrived < block.participants)
    return;
  block.barrier.arrived = 0;
  synchronize(block.threads);
  wake(block.threads);
}

void Cluster::tryOpenClusterBarrier() {
  if (barrier.arrived == 0 || barrier.arrived < barrier.expected)
    return;
  previousPhase = Acquire(endPhase(barrier));
  barrier.expected = participants;
  wake(barrier.blocked);
}

void Cluster::excuse(const Thread &thread) {
  --thread.ownBlock().participants;
  tryOpen(thread.ownBlock());
  --participants;
  if (thread.state.clusterArrivals <= barrier.phase) {
    --barrier.expected;
    tryOpenClusterBarrier();
  }
}

void Thread::waitForBlock(const Instr &instr) {
  cluster.arrive(ownBlock().barrier, instr);
  cluster.tryOpen(ownBlock());
  pause(instr);
}

void Thread::arriveAtCluster(bool releases) {
  if (state.clusterArrivals++ != state.clusterWaits)
    throw Fault{"the thread arrives at the cluster barrier twice without a wait"};
  if (releases)
    cluster.barrier.release.add(view, cluster.order.now());
  cluster.order.noteClusterArrival(view);
  ++cluster.barrier.arrived;
  cluster.tryOpenClusterBarrier();
}

void Thread::waitForCluster(const Instr &instr) {
  if (state.clusterArrivals != state.clusterWaits + 1)
    throw Fault{"the thread waits at the cluster barrier without having arrived"};
  SplitBarrier &barrier = cluster.barrier;
  (barrier.phase < state.clusterArrivals ? barrier.blocked : cluster.ready).push_back(this);
  pause(instr);
  ++state.clusterWaits;
  cluster.previousPhase.into(view);
}

/// As on a GPU, a warp arrives as a whole, once all its lanes have reached the barrier.
void Thread::namedBarrier(const Instr &instr, int id) {
  const auto &named = std::get<instr::NamedBarrier>(instr);
  checked(instr, [&] {
    if (id < 1 || id >= namedBarriers)
      throw Fault{fmt::format("there is no named barrier {}", id)};
    const std::span<Thread> warp = gather(cluster.warps[number / warpSize], instr, warpSize);
    if (warp.empty())
      return;
    SplitBarrier &barrier = ownBlock().namedBarriers[id];
    if (barrier.agent == 0)
      barrier.agent = cluster.order.addAgent(AgentKind::Barrier);
    if (barrier.arrived > 0 && barrier.expected != named.threads)
      throw Fault{fmt::format("others expect {} threads at barrier {}", barrier.expected, id)};
    if (!view.sees({barrier.agent, barrier.phase}))
      throw Fault{fmt::format("this may count for the previous use of barrier {}: more threads "
                              "arrive than it expects, or some arrive twice",
                              id)};
    barrier.expected = named.threads;
    barrier.arrived += warpSize;
    const Time time = cluster.order.tick();
    for (Thread &lane : warp) {
      barrier.release.add(lane.view, time);
      (named.waits ? barrier.blocked : cluster.ready).push_back(&lane);
    }
    if (barrier.arrived < barrier.expected)
      return;
    const SharedClock clock = endPhase(barrier);
    for (Thread *thread : barrier.blocked)
      thread->view.clock = clock;
    cluster.wake(barrier.blocked);
  });
  pause(instr);
}

void Thread::initMbarrier(const Instr &init, int offset) {
  checked(init, [&] {
    Block &block = ownBlock();
    block.memory.reserveMbarrier(offset, view);
    const int arrivals = std::get<instr::InitMbarrier>(init).arrivals;
    if (!block.mbarriers.try_emplace(offset, cluster.order, view, offset, arrivals).second)
      throw Fault{fmt::format("the mbarrier at offset {} is initialized twice", offset)};
  });
}

void Thread::fenceMbarriers() {
  const Event fence = cluster.order.advance(view);
  for (auto &[offset, mbarrier] : ownBlock().mbarriers)
    mbarrier.noteFence(fence);
}

Mbarrier &Thread::mbarrierToSignal(Block &block, int offset, bool needsFence) const {
  Mbarrier &mbarrier = findMbarrier(block, offset, view, needsFence);
  mbarrier.checkPhaseIsKnown(view);
  return mbarrier;
}

void Thread::arrive(const Instr &arrive, int offset, int expectedBytes,
                    std::optional<int> clusterRank) {
  checked(arrive, [&] {
    Block &block = reach(clusterRank.value_or(rank));
    const bool isRemote = &block != &ownBlock();
    Mbarrier &mbarrier = mbarrierToSignal(block, offset, isRemote);
    if (isRemote)
      block.noteVisit(now(), arrive);
    if (mbarrier.arrive(view, expectedBytes))
      cluster.wake(mbarrier.blocked);
  });
}

void Thread::wait(const Instr &wait, int offset, int parity) {
  checked(wait, [&] {
    Mbarrier &mbarrier = findMbarrier(ownBlock(), offset, view, false);
    state.awaited = &mbarrier;
    while (!mbarrier.tryWait(view, parity, std::get<instr::Wait>(wait).acquiresCluster)) {
      mbarrier.blocked.push_back(this);
      pause(wait);
    }
    state.awaited = nullptr;
  });
}

} // namespace fusec::emulator
