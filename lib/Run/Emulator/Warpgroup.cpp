// The instructions that the threads of an emulated warpgroup execute together. A product is worked
// out at its start, and holds its factors and sums against other uses until its wait.
#include "Cluster.h"

#include <fmt/core.h>

namespace fusec::emulator {
namespace {

constexpr int productRows = 64;
constexpr int registersPerSm = 65536, mostRegisters = 256, registerStep = 8;

/// Reads `count` rows of the left or columns of the right, as a descriptor does.
std::vector<FactorLine> readFactor(SharedMemory &memory, const instr::SharedMatrix &matrix,
                                   int start, int count, const Accessor &by) {
  constexpr int size = 2, perChunk = chunkBytes / size;
  const int rowBytes = matrix.rowBytes, perRow = rowBytes / size;
  const int usedBytes = matrix.isKMajor ? mmaKBytes : size * std::min(count, perRow);
  if (start % chunkBytes != 0 || start % (8 * rowBytes) + usedBytes > rowBytes)
    throw Fault{fmt::format("the factor at offset {} is misaligned: it must start on 16 bytes, and "
                            "take its first {} from the first row of a group of eight",
                            start, usedBytes)};
  const auto read = [&](int offset, void *to) {
    memory.read(swizzle(int64_t{start} + offset, rowBytes), chunkBytes, by, to);
  };
  std::vector<FactorLine> lines(count);
  if (matrix.isKMajor) {
    for (int line = 0; line < count; ++line)
      for (int at = 0; at < mmaKBytes; at += chunkBytes)
        read(line * rowBytes + at, &lines[line][at]);
    return lines;
  }
  for (int k = 0; k < mmaKBytes / size; ++k) {
    for (int first = 0; first < count; first += perChunk) {
      std::array<std::array<std::byte, size>, perChunk> chunk{};
      read(first / perRow * matrix.panelBytes + k * rowBytes + first % perRow * size, &chunk);
      for (int i = 0; i < perChunk; ++i)
        std::ranges::copy(chunk[i], &lines[first + i][size_t{size} * k]);
    }
  }
  return lines;
}

/// What each thread has at the launch, if the kernel takes all that its bounds allow.
int initialRegisters(const Kernel &kernel) {
  const int share = registersPerSm / (kernel.threads * kernel.minBlocksPerSm);
  return std::min(share - share % registerStep, mostRegisters);
}

} // namespace

void Thread::meetWarpgroup(const Instr &instr, const Exchange &exchange) {
  const int first = number - indexInBlock() % warpgroupSize;
  meet(cluster.warpgroups[first / warpSize], instr, warpgroupSize, exchange);
}

void Thread::checkSumsAreReady(const instr::WarpgroupMultiply &multiply) const {
  for (int variable : multiply.sums) {
    const Sum &sum = state.sums[variable];
    if (sum.used > state.warpgroupFence)
      throw Fault{fmt::format("no WarpgroupFence separates this from the last use of variable {}, "
                              "or from the kernel's start",
                              variable)};
    if (sum.multiplied > view.products.time &&
        std::get<instr::WarpgroupMultiply>(*sum.product).sums.size() != multiply.sums.size())
      throw Fault{fmt::format("a product of another shape may still write variable {}", variable)};
  }
}

void Thread::multiplyForWarpgroup(const Instr &multiply, std::span<Thread> warpgroup) {
  const auto &operands = std::get<instr::WarpgroupMultiply>(multiply);
  // Any of the warps may be the first to read, so each must have waited for the factors.
  auto common = std::make_shared<VectorClock>(*view.clock);
  const VectorClock *previous = view.clock.get();
  for (const Thread &thread : warpgroup) {
    if (thread.factorStarts != factorStarts || thread.keepsSums != keepsSums)
      throw Fault{"the threads of the warpgroup give different operands"};
    if (thread.view.clock.get() != previous)
      common->intersect(*thread.view.clock);
    previous = thread.view.clock.get();
  }
  const View all{std::move(common)};
  const Time start = cluster.order.tick();
  const Accessor by{all, {view.products.agent, start}, Accessor::Kind::AsyncProxy};
  const int count = static_cast<int>(operands.sums.size());
  SharedMemory &memory = ownBlock().memory;
  const bool isHeld = !operands.leftFragments.empty();
  std::vector<FactorLine> rows(productRows);
  if (!isHeld)
    rows = readFactor(memory, operands.left, factorStarts[0], productRows, by);
  for (int index = 0; isHeld && index < warpgroupSize; ++index)
    placeLeftFragments(std::span(rows).subspan(index / warpSize * size_t{16}), index % warpSize,
                       warpgroup[index].fragments);
  const auto columns =
      readFactor(memory, operands.right, factorStarts[1], count * warpgroupSize / productRows, by);
  const MmaProduct terms((isHeld ? operands.right : operands.left).start.type, rows,
                         operands.right.start.type, columns);
  for (int index = 0; index < warpgroupSize; ++index) {
    State &own = warpgroup[index].state;
    own.products.start(start);
    own.lastProduct = &multiply;
    for (int i = 0; i < count; ++i) {
      Sum &sum = own.sums[operands.sums[i]];
      sum = {terms.addTo(keepsSums ? sum.bits : 0, index, i), sum.used, start, &multiply};
    }
  }
}

void Thread::warpgroupMultiply(const Instr &multiply, std::array<int, 2> starts,
                               const Fragments &left, bool accumulates) {
  checked(multiply, [&] { checkSumsAreReady(std::get<instr::WarpgroupMultiply>(multiply)); });
  factorStarts = starts;
  fragments = left;
  keepsSums = accumulates;
  meetWarpgroup(multiply,
                [&](std::span<Thread> warpgroup) { multiplyForWarpgroup(multiply, warpgroup); });
}

void Thread::warpgroupWait(const Instr &wait) {
  const auto &operands = std::get<instr::WarpgroupWait>(wait);
  meetWarp(wait);
  view.products.time = state.products.wait(operands.pending);
  for (int variable : operands.sums)
    if (Sum &sum = state.sums[variable]; sum.multiplied <= view.products.time)
      sum.product = nullptr;
}

Thread::Sum &Thread::useSum(int variable) {
  Sum &sum = state.sums[variable];
  if (sum.multiplied > view.products.time)
    checked(*sum.product, [&] {
      throw Fault{
          fmt::format("variable {} is used before the WarpgroupWait for this product", variable)};
    });
  sum.used = cluster.order.now();
  return sum;
}

uint32_t Thread::readSum(int variable) {
  const Sum &sum = useSum(variable);
  if (sum.product)
    checked(*sum.product, [&] {
      throw Fault{fmt::format(
          "variable {} is read, but the WarpgroupWait for this product does not name it",
          variable)};
    });
  return sum.bits;
}

void Thread::writeSum(int variable, uint32_t bits) {
  Sum &sum = useSum(variable);
  sum.bits = bits;
  sum.product = nullptr;
}

void Thread::setRegisters(const Instr &set) {
  const auto &operands = std::get<instr::SetRegisters>(set);
  meetWarpgroup(set, [&](std::span<Thread> warpgroup) {
    const int held = state.registers ? state.registers : initialRegisters(cluster.launch.kernel);
    if (operands.increases ? operands.count < held : operands.count > held)
      throw Fault{fmt::format("this goes the wrong way, since a thread has {} registers", held)};
    for (Thread &thread : warpgroup)
      thread.state.registers = operands.count;
    ownBlock().spareRegisters += held - operands.count;
    if (operands.increases)
      ownBlock().lastIncrease = &set;
  });
}

} // namespace fusec::emulator
