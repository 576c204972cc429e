// Schedules the threads of a cluster.
#include "Cluster.h"

#include "fusec/Support/Error.h"

#include <bit>
#include <set>
#include <utility>

namespace fusec::emulator {
namespace {

constexpr int randomBits = std::bit_width(std::minstd_rand::max());

} // namespace

Cluster::Needs::Needs(const Kernel &kernel) {
  const auto note = [&](const Address &address, size_t count) {
    if (address.space == Space::Shared)
      grain = std::min(grain, static_cast<int>(count) * byteSize(address.type));
  };
  forEachInstr(kernel.body, [&](const Instr &instr) {
    if (const auto *load = std::get_if<instr::Load>(&instr))
      note(load->address, load->results.size());
    else if (const auto *store = std::get_if<instr::Store>(&instr))
      note(store->address, store->values.size());
    else if (const auto *copy = std::get_if<instr::AsyncCopy>(&instr))
      note(copy->to, copy->count);
    else if (std::holds_alternative<instr::Exit>(instr))
      hasExit = true;
    else if (std::holds_alternative<instr::WarpgroupMultiply>(instr) ||
             std::holds_alternative<instr::WarpgroupWait>(instr))
      sums = kernel.variableTypes.size();
  });
}

Cluster::Cluster(const KernelLaunch &launch, std::minstd_rand &random, std::deque<Stack> &stacks)
    : launch(launch), needs(launch.kernel), random(random), stacks(stacks),
      order(launch.kernel.clusterSize, launch.kernel.threads) {
  const size_t blockSize = launch.kernel.threads, count = launch.kernel.clusterSize * blockSize;
  threads.reserve(count);
  while (threads.size() < count)
    threads.emplace_back(*this, static_cast<int>(threads.size()));
  for (size_t first = 0; first < count; first += blockSize)
    blocks.push_back({SharedMemory(order, launch.sharedBytes, needs.grain),
                      std::span(threads).subspan(first, blockSize)});
  warps.resize(count / warpSize);
  warpgroups.resize(count / warpSize);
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
  checkForDeadlock();
  for (const Block &block : blocks)
    checkEnd(block);
}

void Cluster::reset() {
  order.reset();
  for (Block &block : blocks) {
    block.memory.reset();
    block.participants = launch.kernel.threads;
    block.namedBarriers.clear();
    block.mbarriers.clear();
    block.visits.clear();
    block.spareRegisters = 0;
  }
  for (Thread &thread : threads)
    thread.reset();
  participants = static_cast<int>(threads.size());
  barrier = {.agent = Order::clusterBarrier, .expected = participants};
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
  // All threads run the same code, so guard pages on the first stacks catch any overflow.
  constexpr size_t guardedStacks = 256;
  if (fibers.size() == stacks.size())
    stacks.emplace_back(stacks.size() < guardedStacks);
  return &fibers.emplace_back(stacks[fibers.size()], serve);
}

void Cluster::wake(std::span<Thread> group) {
  for (Thread &thread : group)
    if (!thread.state.hasEnded)
      ready.push_back(&thread);
}

void Cluster::wake(std::vector<Thread *> &blocked) {
  ready.insert(ready.end(), blocked.begin(), blocked.end());
  blocked.clear();
}

/// Any of the waits may be the cause, so the message has a line for each.
void Cluster::checkForDeadlock() const {
  std::set<std::pair<const Instr *, const Mbarrier *>> reported;
  std::string message;
  for (const Thread &thread : threads) {
    const Mbarrier *mbarrier = thread.state.awaited;
    if (!thread.fiber || !reported.emplace(thread.waitingAt, mbarrier).second)
      continue;
    const std::string cause =
        mbarrier ? mbarrier->describeDeadlock() : "the threads that it waits for never arrive";
    message += message.empty() ? "" : "\n";
    message += thread.describe(*thread.waitingAt, "deadlock: " + cause);
  }
  if (!message.empty())
    throw InternalError(message);
}

void Cluster::checkEnd(const Block &block) const {
  const auto report = [&](const Instr &instr, std::string_view problem) {
    bug("in kernel {}, at `{}`: block {} {}", launch.kernel.name, toString(launch.kernel, instr),
        firstBlock + block.threads[0].rank, problem);
  };
  if (block.spareRegisters < 0)
    report(*block.lastIncrease, "would hang, since it asks for more registers than it gives up");
  if (block.visits.empty())
    return;
  Release release;
  for (const Thread &thread : block.threads)
    release.add(thread.view, order.now());
  const View end{release.finish()};
  for (const auto &[agent, visit] : block.visits)
    if (!order.hasRun({agent, visit.time}, end))
      report(*visit.instr, "may have exited, since it waits neither at a later cluster barrier "
                           "nor for an mbarrier that counts this");
}

} // namespace fusec::emulator
