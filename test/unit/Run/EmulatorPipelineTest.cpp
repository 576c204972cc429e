// A whole warp-specialized product for Hopper: it works, and each mistake in its protocol is found.
#include "KernelRuns.h"
#include "TestKernel.h"

using namespace fusec;
using namespace fusec::test;

namespace {

using Kind = instr::Sync::Kind;
using enum ScalarOp;
constexpr DType f16 = DType::F16;

enum class Mistake : uint8_t {
  None,
  NoMbarrierFence,
  NoBarrierAfterInit,
  FullParity,
  EmptyParity,
  StuckParity,
  NoFullWait,
  NoEmptyWait,
  TooFewBytes,
  TooManyBytes,
  EarlyRelease,
  NoWarpgroupFence,
  EarlyRead,
  UnnamedSums,
  NoProxyFence,
  NoBarrierBeforeStore,
  EarlyReuse,
  NoBarrierBeforeReuse,
  UnreadStores,
  NoDrain,
  TooManyRegisters,
};

/// Two blocks each take 128 rows of the left, and share the right by multicast. Both factors are
/// K-major.
class Pipeline {
public:
  static constexpr int side = 64, tiles = 2, steps = 4, stages = 3;
  static constexpr int rows = 4 * side, columns = tiles * side, depth = steps * side;

  /// Each warp releases a stage, or else one thread of each warpgroup.
  Pipeline(Mistake mistake, bool releasesByWarp)
      : mistake(mistake), releasesByWarp(releasesByWarp) {
    k.kernel.clusterSize = 2;
    k.kernel.launchesEarly = true;
    k.kernel.maxSharedBytes = emptyStart + stages * instr::mbarrierBytes;
    k.input(f16, int64_t{rows} * depth);
    left = k.tensorMap(f16, {{side, 2 * side}, rowBytes}, {depth, rows}, {1, depth});
    k.input(f16, int64_t{columns} * depth);
    right = k.tensorMap(f16, {{side, side / 2}, rowBytes}, {depth, columns}, {1, depth});
    k.output(f16, int64_t{rows} * columns);
    result = k.tensorMap(f16, {{side, 16}, rowBytes}, {columns, rows}, {1, columns});
    start();
    k.when(k.op(Lt, k.thread(), warpgroupSize), [&] {
      k.add(instr::SetRegisters{40, false});
      k.when(k.op(Lt, k.thread(), warpSize), [&] { k.when(k.elect(), [&] { produce(); }); });
      k.add(instr::Exit{});
    });
    k.add(instr::SetRegisters{mistake == Mistake::TooManyRegisters ? 240 : 232, true});
    k.repeat(tiles, [&](Reg tile) {
      multiply(tile);
      store(tile);
    });
    syncUnless(Mistake::UnreadStores, Kind::StoreGroups);
  }

  Plan plan() const { return k.finish(); }

private:
  static constexpr int rowBytes = 128, leftBytes = 2 * side * rowBytes;
  static constexpr int stageBytes = leftBytes + side * rowBytes, resultStart = stages * stageBytes;
  static constexpr int fullStart = resultStart + leftBytes;
  static constexpr int emptyStart = fullStart + stages * instr::mbarrierBytes;

  Reg scaled(Reg value, int factor, Reg plus) {
    return k.op(Add, {k.op(Mul, value, factor), plus});
  }
  Reg mbarrier(int ring, Reg step) {
    return scaled(k.op(Rem, step, stages), instr::mbarrierBytes, k.i32(ring));
  }
  Reg parity(Reg step, bool flips) {
    return k.op(And, k.op(Add, k.op(Div, step, stages), flips), 1);
  }
  Address stage(Reg step, Reg offsetBytes, int64_t displacement = 0) {
    return {Space::Shared,
            f16,
            scaled(k.op(Rem, step, stages), stageBytes, offsetBytes),
            {},
            displacement};
  }
  void syncUnless(Mistake omission, Kind kind) {
    if (mistake != omission)
      k.sync(kind);
  }

  void start() {
    k.when(k.op(Eq, k.thread(), 0), [&] {
      k.add(instr::PrefetchTensorMap{left});
      k.repeat(stages, [&](Reg step) {
        k.add(instr::InitMbarrier{mbarrier(fullStart, step), 1});
        k.add(instr::InitMbarrier{mbarrier(emptyStart, step), releasesByWarp ? 16 : 4});
      });
      syncUnless(Mistake::NoMbarrierFence, Kind::MbarrierFence);
    });
    syncUnless(Mistake::NoBarrierAfterInit, Kind::ClusterStarted);
    syncUnless(Mistake::NoBarrierAfterInit, Kind::ClusterWait);
    k.sync(Kind::PriorKernels);
  }

  void produce() {
    const auto acquire = [&](Reg step) {
      k.add(instr::Wait{mbarrier(emptyStart, step), parity(step, mistake != Mistake::EmptyParity)});
    };
    k.repeat(tiles * steps, [&](Reg step) {
      if (mistake != Mistake::NoEmptyWait)
        acquire(step);
      const Reg full = mbarrier(fullStart, step), at = k.op(Mul, k.op(Rem, step, steps), side);
      const int error = (mistake == Mistake::TooManyBytes) - (mistake == Mistake::TooFewBytes);
      k.add(instr::Arrive{full, k.i32(stageBytes + error * rowBytes)});
      k.add(instr::TensorCopy{
          left, {at, k.op(Mul, k.block(), 2 * side)}, stage(step, k.i32(0)), full});
      const Reg half = k.op(Mul, k.block(), side / 2);
      k.add(instr::TensorCopy{right,
                              {at, scaled(k.op(Div, step, steps), side, half)},
                              stage(step, scaled(half, rowBytes, k.i32(leftBytes))),
                              full,
                              k.i32(0b11)});
    });
    if (mistake != Mistake::NoDrain)
      k.repeat(stages, [&](Reg step) { acquire(k.op(Add, step, tiles * steps)); });
  }

  void release(Reg step) {
    const Reg signals = releasesByWarp ? k.elect() : k.op(Eq, k.op(Rem, k.thread(), 128), 77);
    for (int rank = 0; rank < 2; ++rank)
      k.add(instr::Arrive{mbarrier(emptyStart, step), {}, k.i32(rank), signals});
  }

  void multiply(Reg tile) {
    const Reg ownRows = k.op(Mul, k.op(Sub, k.op(Div, k.thread(), 128), 1), side * rowBytes);
    k.repeat(steps, [&](Reg inTile) {
      const Reg step = scaled(tile, steps, inTile), isLater = k.op(Ne, inTile, 0);
      if (mistake != Mistake::NoFullWait)
        k.add(instr::Wait{mbarrier(fullStart, step),
                          mistake == Mistake::StuckParity
                              ? k.i32(0)
                              : parity(step, mistake == Mistake::FullParity)});
      syncUnless(Mistake::NoWarpgroupFence, Kind::WarpgroupFence);
      for (int at = 0; at < side; at += 16)
        k.add(instr::WarpgroupMultiply{sums,
                                       {stage(step, ownRows, at)},
                                       {stage(step, k.i32(leftBytes), at)},
                                       at == 0 ? isLater : Reg()});
      k.sync(Kind::CommitProducts);
      k.add(instr::WarpgroupWait{mistake == Mistake::EarlyRelease ? 2 : 1});
      k.when(isLater, [&] { release(k.op(Sub, step, 1)); });
    });
    if (mistake == Mistake::EarlyRead)
      k.read(sums[5]);
    k.add(instr::WarpgroupWait{0, mistake == Mistake::UnnamedSums ? std::vector<int>() : sums});
    release(scaled(tile, steps, k.i32(steps - 1)));
  }

  /// Each warp stores its own 16 rows.
  void store(Reg tile) {
    const Reg lane = k.op(Rem, k.thread(), warpSize), row = k.op(Rem, lane, 16);
    const Reg firstRow = k.op(Mul, k.op(Sub, k.op(Div, k.thread(), warpSize), 4), 16);
    const Reg box = scaled(firstRow, rowBytes, k.i32(resultStart)), leads = k.elect();
    k.when(leads, [&] { k.sync(Kind::StoreGroups, mistake == Mistake::EarlyReuse); });
    syncUnless(Mistake::NoBarrierBeforeReuse, Kind::Warp);
    for (int first = 0; first < std::ssize(sums); first += 8) {
      std::vector<Reg> values;
      for (int i = first; i < first + 8; ++i)
        values.push_back(k.cast(Convert, k.read(sums[i]), f16));
      const Reg chunk = k.op(Xor, {k.op(Add, k.op(Div, lane, 16), first / 4), k.op(Rem, row, 8)});
      k.add(instr::StoreFragments{
          values, {Space::Shared, f16, box, scaled(row, side, k.op(Mul, chunk, 8))}});
    }
    syncUnless(Mistake::NoProxyFence, Kind::ProxyFence);
    syncUnless(Mistake::NoBarrierBeforeStore, Kind::Warp);
    k.when(leads, [&] {
      k.add(instr::TensorCopy{result,
                              {k.op(Mul, tile, side), scaled(k.block(), 2 * side, firstRow)},
                              {Space::Shared, f16, box}});
      k.sync(Kind::CommitStores);
    });
  }

  Mistake mistake;
  bool releasesByWarp;
  TestKernel k{3 * warpgroupSize, 2};
  std::vector<int> sums = k.variables(DType::F32, side / 2);
  int left = 0, right = 0, result = 0;
};

} // namespace

TEST_CASE("a producer and two consumers multiply through a ring of stages", "[instructions]") {
  constexpr int depth = Pipeline::depth, columns = Pipeline::columns;
  const auto left = [](int i) { return i % 1021 % 5 - 2; };
  const auto right = [](int i) { return i % 509 % 7 - 3; };
  const Literals expected = numbers(f16, Pipeline::rows * columns, [&](int i) {
    int sum = 0;
    for (int k = 0; k < depth; ++k)
      sum += left(i / columns * depth + k) * right(i % columns * depth + k);
    return sum;
  });
  for (bool releasesByWarp : {false, true})
    checkOutput(Pipeline(Mistake::None, releasesByWarp).plan(),
                {numbers(f16, Pipeline::rows * depth, left), numbers(f16, columns * depth, right)},
                expected, 90);
}

TEST_CASE("a correct pipeline passes in any order of threads") {
  for (uint64_t seed = 1; seed <= 6; ++seed)
    CHECK(failureOf<InternalError>(Pipeline(Mistake::None, seed % 2).plan(), seed) == "no failure");
}

TEST_CASE("the emulator names each mistake in a pipeline") {
  const std::pair<Mistake, const char *> cases[] = {
      {Mistake::NoMbarrierFence, "MbarrierFence"},
      {Mistake::NoBarrierAfterInit, "no InitMbarrier precedes this"},
      {Mistake::FullParity, "wrong parity"},
      {Mistake::EmptyParity, "wrong parity"},
      {Mistake::StuckParity, "wrong parity"},
      {Mistake::NoFullWait, "mbarrier is missing"},
      {Mistake::NoEmptyWait, "a wait before this is missing"},
      {Mistake::TooFewBytes, "gets more bytes than it expects: 24576 and not 24448"},
      {Mistake::TooManyBytes, "24576 of 24704 bytes: it expects more bytes than are sent"},
      {Mistake::EarlyRelease, "a warpgroup product may still read there"},
      {Mistake::NoWarpgroupFence, "no WarpgroupFence separates"},
      {Mistake::EarlyRead, "variable 5 is used before the WarpgroupWait"},
      {Mistake::UnnamedSums, "does not name it"},
      {Mistake::NoProxyFence, "no ProxyFence"},
      {Mistake::NoBarrierBeforeStore, "no barrier separates"},
      {Mistake::EarlyReuse, "a tensor store may still read there"},
      {Mistake::NoBarrierBeforeReuse, "a tensor store may still read there"},
      {Mistake::UnreadStores, "the thread ends while this store may still read"},
      {Mistake::NoDrain, "may have exited"},
      {Mistake::TooManyRegisters, "more registers than it gives up"},
  };
  for (auto [mistake, message] : cases) {
    INFO("mistake " << int(mistake));
    checkFault(Pipeline(mistake, true).plan(), message);
  }
}
