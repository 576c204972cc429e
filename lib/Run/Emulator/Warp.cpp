// The instructions in which the lanes of an emulated warp exchange values.
#include "Cluster.h"

#include <numeric>

namespace fusec::emulator {
namespace {

constexpr int side = instr::fragmentSide;

int sourceOf(instr::Shuffle::Kind kind, int lane, int operand) {
  operand &= warpSize - 1;
  switch (kind) {
  case instr::Shuffle::Kind::Xor: return lane ^ operand;
  case instr::Shuffle::Kind::Up: return lane >= operand ? lane - operand : lane;
  default: return operand;
  }
}

/// Where in a fragment a lane's first or second element lies.
std::pair<int, int> placeOf(int lane, int element) { return {lane / 4, 2 * (lane % 4) + element}; }

} // namespace

uint32_t Thread::shuffle(const Instr &shuffle, uint32_t word, int lane) {
  shuffled = word;
  sourceLane = sourceOf(std::get<instr::Shuffle>(shuffle).kind, clock.thread % warpSize, lane);
  meetWarp(shuffle, [](std::span<Thread> warp) {
    std::array<uint32_t, warpSize> offered{};
    for (int i = 0; i < warpSize; ++i)
      offered[i] = warp[i].shuffled;
    for (Thread &thread : warp)
      thread.shuffled = offered[thread.sourceLane];
  });
  return shuffled;
}

Fragments Thread::loadFragments(const HostAccess &row) {
  load(row, &fragments);
  const bool transposes = std::get<instr::LoadFragments>(*row.instr).transposes;
  meetWarp(*row.instr, [transposes](std::span<Thread> warp) {
    std::array<Fragments, warpSize> rows{};
    for (int lane = 0; lane < warpSize; ++lane)
      rows[lane] = warp[lane].fragments;
    for (int lane = 0; lane < warpSize; ++lane) {
      for (int element = 0; element < 2; ++element) {
        auto [down, across] = placeOf(lane, element);
        if (transposes)
          std::swap(down, across);
        for (int number = 0; number < 4; ++number)
          warp[lane].fragments[number][element] =
              rows[side * number + down][across / 2][across % 2];
      }
    }
  });
  return fragments;
}

void Thread::multiplyFragments(const Instr &multiply, FragmentProduct &operands) {
  product = &operands;
  const DType type =
      cluster.launch.kernel.type(std::get<instr::MultiplyFragments>(multiply).left[0]);
  meetWarp(multiply, [type](std::span<Thread> warp) {
    using Line = std::array<double, size_t{2} * side>;
    std::array<Line, size_t{2} * side> rows{};
    std::array<Line, side> columns{};
    for (int lane = 0; lane < warpSize; ++lane) {
      const FragmentProduct &own = *warp[lane].product;
      for (int element = 0; element < 2; ++element) {
        const auto [down, across] = placeOf(lane, element);
        for (int number = 0; number < 4; ++number)
          rows[number % 2 * side + down][number / 2 * side + across] =
              Literal{type, own.left[number][element]}.toFloat();
        for (int number = 0; number < 2; ++number)
          columns[down][number * side + across] =
              Literal{type, own.right[number][element]}.toFloat();
      }
    }
    for (int lane = 0; lane < warpSize; ++lane) {
      for (int k = 0; k < 4; ++k) {
        const auto [down, across] = placeOf(lane, k % 2);
        const Line &row = rows[k / 2 * side + down];
        float &sum = warp[lane].product->sums[k];
        sum = static_cast<float>(
            std::inner_product(row.begin(), row.end(), columns[across].begin(), double{sum}));
      }
    }
  });
}

} // namespace fusec::emulator
