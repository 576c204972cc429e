// Schedules the threads of a cluster.
#include "Cluster.h"

#include "Fault.h"
#include "fusec/Support/Error.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace fusec::emulator {
namespace {

constexpr int randomBits = std::bit_width(std::minstd_rand::max());

int smallestSharedAccess(const Kernel &kernel) {
  size_t smallest = 16;
  const auto note = [&](const Address &address, size_t count) {
    if (address.space == Space::Shared)
      smallest = std::min(smallest, count * byteSize(address.type));
  };
  forEachInstr(kernel.body, [&](const Instr &instr) {
    if (const auto *load = std::get_if<instr::Load>(&instr))
      note(load->address, load->results.size());
    else if (const auto *store = std::get_if<instr::Store>(&instr))
      note(store->address, store->values.size());
    else if (const auto *copy = std::get_if<instr::AsyncCopy>(&instr))
      note(copy->to, copy->count);
  });
  return static_cast<int>(smallest);
}

} // namespace

Cluster::Cluster(const KernelLaunch &launch, std::minstd_rand &random, std::deque<Stack> &stacks)
    : launch(launch), random(random), stacks(stacks) {
  const Kernel &kernel = launch.kernel;
  blocks.assign(kernel.clusterSize,
                {SharedMemory(launch.sharedBytes, smallestSharedAccess(kernel))});
  for (int number = 0; number < kernel.clusterSize * kernel.threads; ++number)
    threads.emplace_back(*this, number, number / kernel.threads);
  warps.resize(threads.size() / warpSize);
}

void Cluster::run(int first) {
  firstBlock = first;
  reset();
  wake(threads);
  while (!ready.empty()) {
    resumeAny();
    if (failure)
      std::rethrow_exception(failure);
  }
  checkEnd();
}

void Cluster::reset() {
  for (Block &block : blocks) {
    block.memory.reset();
    block.usedUntil = 0;
    block.mail.clear();
  }
  barrier = {};
}

void Cluster::resumeAny() {
  std::swap(ready[random() * ready.size() >> randomBits], ready.back());
  running = ready.back();
  ready.pop_back();
  if (!running->fiber)
    running->fiber = takeFiber();
  running->fiber->resume();
}

Fiber *Cluster::takeFiber() {
  if (!idleFibers.empty()) {
    Fiber *fiber = idleFibers.back();
    idleFibers.pop_back();
    return fiber;
  }
  const auto serve = [this] {
    for (;;) {
      running->run();
      idleFibers.push_back(std::exchange(running->fiber, nullptr));
      idleFibers.back()->pause();
    }
  };
  // All threads run the same code, so the first few show an overflow.
  constexpr size_t guardedStacks = 256;
  if (fibers.size() == stacks.size())
    stacks.emplace_back(stacks.size() < guardedStacks);
  return &fibers.emplace_back(stacks[fibers.size()], serve);
}

bool Cluster::arrive(Meeting &meeting, const Instr &instr, int expected) const {
  if (meeting.arrived > 0 && meeting.instr != &instr)
    throw Fault{fmt::format("threads diverge: others wait at another `{}`",
                            toString(launch.kernel, *meeting.instr))};
  meeting.instr = &instr;
  if (++meeting.arrived < expected)
    return false;
  meeting.arrived = 0;
  return true;
}

void Cluster::wake(std::span<Thread> group) {
  for (Thread &thread : group)
    ready.push_back(&thread);
}

std::span<Thread> Cluster::threadsOfBlock(int rank) {
  const size_t count = launch.kernel.threads;
  return std::span(threads).subspan(rank * count, count);
}

void Cluster::checkEnd() const {
  std::vector<uint32_t> waits(blocks.size());
  for (const Thread &thread : threads) {
    if (thread.fiber)
      throw InternalError(thread.describe(*thread.waitingAt,
                                          "deadlock: the threads that it waits for never arrive"));
    waits[thread.clock.block] = std::max(waits[thread.clock.block], thread.clock.clusterWaits);
  }
  for (size_t rank = 0; rank < blocks.size(); ++rank)
    if (waits[rank] < blocks[rank].usedUntil)
      bug("in kernel {}, at `{}`: block {} may have exited, since it waits at no later cluster "
          "barrier",
          launch.kernel.name, toString(launch.kernel, *blocks[rank].lastRemoteAccess),
          firstBlock + rank);
}

} // namespace fusec::emulator
