// An emulated thread's asynchronous copies. Until its wait, each holds its bytes of shared memory
// against other accesses, so it does not matter when the data really moves.
#include "Cluster.h"
#include "fusec/Run/Runner.h"

namespace fusec::emulator {
namespace {

using Chunk = std::array<std::byte, chunkBytes>;

void checkBoxAlignment(int64_t address, int swizzleBytes) {
  const int alignment = std::max(128, 8 * swizzleBytes);
  if (address % alignment != 0)
    throw Fault{
        fmt::format("the box at offset {} of shared memory is misaligned: it needs {} bytes",
                    address, alignment)};
}

} // namespace

void Thread::asyncCopy(const HostAccess &to, const HostAccess *from) {
  checked(*to.instr, [&] {
    Chunk poison;
    poison.fill(poisonByte);
    ownBlock().memory.write(to.address, to.bytes, {view, {view.thread.agent, never}},
                            poison.data());
    if (from)
      checkPriorKernels();
    state.pendingCopies.push_back({to.address, to.bytes,
                                   from ? cluster.launch.memory.locate(*from, false) : nullptr,
                                   state.copies.start(cluster.order.tick())});
  });
}

void Thread::waitForCopies(int pending) {
  const Chunk zeros{};
  std::vector<PendingCopy> &copies = state.pendingCopies;
  const auto end =
      std::ranges::upper_bound(copies, state.copies.wait(pending), {}, &PendingCopy::start);
  for (const PendingCopy &copy : std::span(copies.begin(), end))
    ownBlock().memory.write(copy.to, copy.bytes, {view, now(), Accessor::Kind::Landing},
                            copy.from ? copy.from : zeros.data());
  copies.erase(copies.begin(), end);
}

void Thread::loadTensor(const HostAccess &shared, std::span<const std::byte> box, int swizzleBytes,
                        Block &block) {
  Mbarrier &mbarrier = mbarrierToSignal(block, *shared.mbarrier, true);
  const Accessor copy{view, mbarrier.copiesLanded(), Accessor::Kind::AsyncProxy};
  for (int at = 0; at < std::ssize(box); at += chunkBytes)
    block.memory.write(swizzle(shared.address + at, swizzleBytes), chunkBytes, copy, &box[at]);
  block.noteVisit(copy.end, *shared.instr);
  if (mbarrier.countBytes(view, static_cast<int>(box.size())))
    cluster.wake(mbarrier.blocked);
}

void Thread::tensorCopy(const HostAccess &shared, const int32_t *corner, uint32_t multicast) {
  const auto &copy = std::get<instr::TensorCopy>(*shared.instr);
  checked(*shared.instr, [&] {
    checkPriorKernels();
    const TensorMap &map = cluster.launch.tensorMaps.at(copy.map);
    checkBoxAlignment(shared.address, map.swizzleBytes());
    std::vector<std::byte> box(map.boxBytes());
    if (shared.mbarrier) {
      map.load(corner, box);
      uint32_t ranks = copy.multicast ? multicast : 1U << rank;
      if (ranks == 0)
        throw Fault{"the multicast names no block"};
      for (int target = 0; ranks != 0; ++target, ranks >>= 1)
        if (ranks & 1)
          loadTensor(shared, box, map.swizzleBytes(), reach(target));
      return;
    }
    if (view.stores.agent == 0)
      view.stores.agent = cluster.order.addAgent(AgentKind::Stores);
    const Event end{view.stores.agent, state.stores.start(cluster.order.tick())};
    state.lastStore = shared.instr;
    for (int at = 0; at < std::ssize(box); at += chunkBytes)
      ownBlock().memory.read(swizzle(shared.address + at, map.swizzleBytes()), chunkBytes,
                             {view, end, Accessor::Kind::AsyncProxy}, &box[at]);
    map.store(corner, box);
  });
}

} // namespace fusec::emulator
