// The instructions that the lanes of an emulated warp execute together.
#include "Cluster.h"

namespace fusec::emulator {
namespace {

constexpr int side = instr::fragmentSide;
constexpr int fragmentCount = std::tuple_size_v<Fragments>;
/// A fragment's row has a word for each of them.
constexpr int lanesPerRow = warpSize / side;

int sourceOf(instr::Shuffle::Kind kind, int lane, int operand) {
  operand &= warpSize - 1;
  switch (kind) {
  case instr::Shuffle::Kind::Xor: return lane ^ operand;
  case instr::Shuffle::Kind::Up: return lane >= operand ? lane - operand : lane;
  default: return operand;
  }
}

} // namespace

std::span<Thread> Thread::gather(Meeting &meeting, const Instr &instr, int size) {
  cluster.arrive(meeting, instr);
  if (meeting.arrived < size)
    return {};
  meeting.arrived = 0;
  const std::span group = ownBlock().threads.subspan(indexInBlock() - indexInBlock() % size, size);
  const Time time = cluster.order.tick();
  for (Thread &thread : group)
    thread.view.warp.time = time;
  return group;
}

void Thread::meet(Meeting &meeting, const Instr &instr, int size, const Exchange &exchange) {
  checked(instr, [&] {
    const std::span<Thread> group = gather(meeting, instr, size);
    if (!group.empty())
      exchange(group);
    cluster.wake(group);
  });
  pause(instr);
}

void Thread::meetWarp(const Instr &instr, const Exchange &exchange) {
  meet(cluster.warps[number / warpSize], instr, warpSize, exchange);
}

bool Thread::elect(const Instr &elect) {
  meetWarp(elect);
  return number % warpSize == 0;
}

uint32_t Thread::shuffle(const Instr &shuffle, uint32_t word, int lane) {
  shuffled = word;
  sourceLane = sourceOf(std::get<instr::Shuffle>(shuffle).kind, number % warpSize, lane);
  meetWarp(shuffle, [](std::span<Thread> warp) {
    std::array<uint32_t, warpSize> offered{};
    for (int i = 0; i < warpSize; ++i)
      offered[i] = warp[i].shuffled;
    for (Thread &thread : warp)
      thread.shuffled = offered[thread.sourceLane];
  });
  return shuffled;
}

void Thread::spreadRows(std::span<Thread> warp) {
  std::array<Fragments, warpSize> rows{};
  std::ranges::transform(warp, rows.begin(), &Thread::fragments);
  for (int lane = 0; lane < warpSize; ++lane)
    for (int f = 0; f < fragmentCount; ++f)
      warp[lane].fragments[f] = rows[side * f + lane / lanesPerRow][lane % lanesPerRow];
}

void Thread::collectRows(std::span<Thread> warp) {
  std::array<Fragments, warpSize> parts{};
  std::ranges::transform(warp, parts.begin(), &Thread::fragments);
  for (int lane = 0; lane < warpSize; ++lane)
    for (int f = 0; f < fragmentCount; ++f)
      warp[side * f + lane / lanesPerRow].fragments[lane % lanesPerRow] = parts[lane][f];
}

void Thread::transposeFragments(std::span<Thread> warp) {
  std::array<Fragments, warpSize> parts{};
  std::ranges::transform(warp, parts.begin(), &Thread::fragments);
  for (int lane = 0; lane < warpSize; ++lane) {
    const int row = lane / lanesPerRow, column = 2 * (lane % lanesPerRow);
    for (int f = 0; f < fragmentCount; ++f) {
      const auto element = [&](int down, int across) {
        return parts[lanesPerRow * down + across / 2][f] >> 16 * (across % 2) & 0xffff;
      };
      warp[lane].fragments[f] = element(column, row) | element(column + 1, row) << 16;
    }
  }
}

Fragments Thread::loadFragments(const HostAccess &row) {
  checked(*row.instr, [&] {
    // The whole warp has read once any lane has its result.
    const Event end{view.warp.agent, cluster.order.now()};
    ownBlock().memory.read(row.address, row.bytes, {view, end}, &fragments);
  });
  const bool transposes = std::get<instr::LoadFragments>(*row.instr).transposes;
  meetWarp(*row.instr, [transposes](std::span<Thread> warp) {
    spreadRows(warp);
    if (transposes)
      transposeFragments(warp);
  });
  return fragments;
}

void Thread::storeFragments(const HostAccess &row, const Fragments &given) {
  fragments = given;
  const bool transposes = std::get<instr::StoreFragments>(*row.instr).transposes;
  meetWarp(*row.instr, [transposes](std::span<Thread> warp) {
    if (transposes)
      transposeFragments(warp);
    collectRows(warp);
  });
  store(row, &fragments);
}

void Thread::multiplyFragments(const Instr &multiply, FragmentProduct &operands) {
  product = &operands;
  meetWarp(multiply, [&](std::span<Thread> warp) {
    std::array<FactorLine, size_t{2} * side> rows{};
    std::array<FactorLine, side> columns{};
    for (int lane = 0; lane < warpSize; ++lane) {
      const FragmentProduct &own = *warp[lane].product;
      placeLeftFragments(rows, lane, own.left);
      for (int f = 0; f < std::ssize(own.right); ++f)
        placeWord(columns[lane / lanesPerRow], f, lane, own.right[f]);
    }
    const Kernel &kernel = cluster.launch.kernel;
    const auto &factors = std::get<instr::MultiplyFragments>(multiply);
    const MmaProduct terms(kernel.type(factors.left[0]), rows, kernel.type(factors.right[0]),
                           columns);
    for (int lane = 0; lane < warpSize; ++lane) {
      auto &sums = warp[lane].product->sums;
      for (int i = 0; i < std::ssize(sums); ++i)
        sums[i] = terms.addTo(sums[i], lane, i);
    }
  });
}

} // namespace fusec::emulator
