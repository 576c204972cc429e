// What barriers and asynchronous copies do: in the emulator, and also on a GPU if there is one.
#include "KernelRuns.h"
#include "TestKernel.h"

using namespace fusec;
using namespace fusec::test;

namespace {

using Kind = instr::Sync::Kind;
using enum ScalarOp;
constexpr DType i32 = DType::I32;

/// A box of i32 in a tensor whose rows are padded, and that starts 16 bytes into its buffer.
struct BoxCase {
  std::vector<int> extents;
  TensorBox box;
  std::vector<int> corner;

  static constexpr int start = 4;

  int count() const { return int(box.elements()); }
  /// For the rank, that of a next dimension.
  int stride(size_t dimension) const {
    if (dimension <= 1)
      return dimension == 0 ? 1 : extents[0] / 4 * 4 + 4;
    return stride(dimension - 1) * extents[dimension - 1];
  }
  int bufferSize() const { return start + stride(extents.size()); }

  /// The element of the buffer for one of shared memory, or -1.
  int placeOf(int inShared) const {
    const int chunksPerRow = std::max(box.swizzleBytes / 16, 1);
    int rest = inShared ^ inShared / 32 % chunksPerRow * 4, place = start;
    for (size_t i = 0; i < extents.size(); rest /= box.extents[i++]) {
      const int coordinate = corner[i] + rest % box.extents[i];
      if (coordinate < 0 || coordinate >= extents[i])
        return -1;
      place += coordinate * stride(i);
    }
    return place;
  }

  instr::TensorCopy copy(TestKernel &k, Reg mbarrier = {}) const {
    Shape sizes, strides;
    std::vector<Reg> coordinates;
    for (size_t i = 0; i < extents.size(); ++i) {
      sizes.emplace_back(extents[i]);
      strides.emplace_back(stride(i));
      coordinates.push_back(k.i32(corner[i]));
    }
    return {k.tensorMap(i32, box, sizes, strides, start), coordinates, k.shared(i32), mbarrier};
  }
};

/// Each box has a multiple of 32 elements, and sticks out of its tensor.
const BoxCase boxCases[] = {
    {{40}, {{64}}, {8}},
    {{20, 9}, {{12, 8}}, {12, 3}},
    {{12, 20}, {{8, 16}, 32}, {8, 7}},
    {{40, 9}, {{16, 12}, 64}, {28, 1}},
    {{48, 13}, {{32, 16}, 128}, {20, 2}},
    {{32, 5, 3}, {{32, 4, 3}, 128}, {0, 2, 1}},
    {{8, 3, 2, 4}, {{4, 2, 2, 2}}, {4, 2, 0, 3}},
    {{8, 3, 3, 2, 3}, {{8, 2, 2, 2, 2}, 32}, {4, 0, 2, 0, 1}},
};

void forEachElement(TestKernel &k, int count, const std::function<void(Reg)> &build) {
  k.repeat(count / warpSize,
           [&](Reg step) { build(k.op(Add, {k.op(Mul, step, warpSize), k.thread()})); });
}

void initMbarrier(TestKernel &k, Reg mbarrier, int arrivals = 1) {
  k.when(k.op(Eq, k.thread(), 0), [&] {
    k.add(instr::InitMbarrier{mbarrier, arrivals});
    k.sync(Kind::MbarrierFence);
  });
  k.sync(Kind::ClusterStarted);
  k.sync(Kind::ClusterWait);
}

void checkLoad(const BoxCase &box) {
  TestKernel k;
  const int bytes = 4 * box.count();
  k.kernel.maxSharedBytes = bytes + instr::mbarrierBytes;
  const Reg mbarrier = k.i32(bytes), out = k.output(i32, box.count());
  initMbarrier(k, mbarrier);
  k.input(i32, box.bufferSize());
  k.when(k.elect(), [&] {
    k.add(box.copy(k, mbarrier));
    k.add(instr::Arrive{mbarrier, k.i32(bytes)});
  });
  k.add(instr::Wait{mbarrier, k.i32(0)});
  forEachElement(k, box.count(),
                 [&](Reg i) { k.store(k.global(i32, out, i), k.load(k.shared(i32, i))); });
  checkOutput(k.finish(), {numbers(i32, box.bufferSize(), [](int i) { return i + 1; })},
              numbers(i32, box.count(), [&](int i) { return box.placeOf(i) + 1; }), 90);
}

/// Loads 16 pixels of 8 channels from 2 images of 3 rows and 5 columns. The windows are those of
/// `conv2d(taps=[2, 3], stride=[1, 2], padding=[0, 1])`, at 2 by 3 positions.
void checkWindowLoad(int firstPixel, int tapDown, int tapAcross) {
  constexpr int channels = 8, pixels = 16, count = channels * pixels, tensorSize = channels * 30;
  TestKernel k;
  k.kernel.maxSharedBytes = 4 * count + instr::mbarrierBytes;
  const Reg mbarrier = k.i32(4 * count), out = k.output(i32, count);
  initMbarrier(k, mbarrier);
  k.input(i32, tensorSize);
  const int map =
      k.tensorMap(i32, {{channels, pixels}, 0, {2, 1}}, {channels, 5, 3, 2}, {1, 8, 40, 120});
  std::get<TensorMap>(k.launch.arguments.back()).lowerCorner = {-1, 0};
  std::get<TensorMap>(k.launch.arguments.back()).upperCorner = {-1, -1};
  k.when(k.elect(), [&] {
    k.add(instr::TensorCopy{.map = map,
                            .coordinates = {k.i32(0), k.i32(firstPixel % 3 * 2 - 1),
                                            k.i32(firstPixel / 3 % 2), k.i32(firstPixel / 6)},
                            .shared = k.shared(i32),
                            .mbarrier = mbarrier,
                            .taps = {k.i32(tapAcross), k.i32(tapDown)}});
    k.add(instr::Arrive{mbarrier, k.i32(4 * count)});
  });
  k.add(instr::Wait{mbarrier, k.i32(0)});
  forEachElement(k, count,
                 [&](Reg i) { k.store(k.global(i32, out, i), k.load(k.shared(i32, i))); });
  auto expected = [&](int i) {
    const int pixel = firstPixel + i / channels, image = pixel / 6;
    const int row = pixel / 3 % 2 + tapDown, column = pixel % 3 * 2 - 1 + tapAcross;
    const bool exists = image < 2 && column >= 0 && column < 5;
    return exists ? ((image * 3 + row) * 5 + column) * channels + i % channels + 1 : 0;
  };
  checkOutput(k.finish(), {numbers(i32, tensorSize, [](int i) { return i + 1; })},
              numbers(i32, count, expected), 90);
}

void checkStore(const BoxCase &box) {
  TestKernel k;
  k.kernel.maxSharedBytes = 4 * box.count();
  k.input(i32, box.bufferSize(), true);
  forEachElement(k, box.count(), [&](Reg i) { k.store(k.shared(i32, i), {i}); });
  k.sync(Kind::ProxyFence);
  k.sync(Kind::Warp);
  k.when(k.elect(), [&] {
    k.add(box.copy(k));
    k.sync(Kind::CommitStores);
    k.sync(Kind::StoreGroups);
  });
  const Literals before = numbers(i32, box.bufferSize(), [](int) { return -7; });
  Literals after = before;
  for (int i = 0; i < box.count(); ++i)
    if (box.placeOf(i) >= 0)
      after[box.placeOf(i)] = Literal::ofInt(i32, i);
  onEachDevice(
      k.finish(), {before},
      [&](const RunResult &result, bool) { CHECK((result.updatedInputs.at(0) == toBytes(after))); },
      90);
}

} // namespace

TEST_CASE("tensor loads swizzle, and fill in zeros", "[instructions]") {
  for (const BoxCase &box : boxCases) {
    INFO("case " << &box - boxCases);
    checkLoad(box);
  }
  checkLoad({{9, 5}, {{16, 8}, 64}, {-4, -2}});
  checkLoad({{8, 5}, {{8, 4}}, {0, 5}});
}

TEST_CASE("im2col loads walk over windows, across rows and images", "[instructions]") {
  checkWindowLoad(0, 0, 0);
  checkWindowLoad(4, 1, 2);
  checkWindowLoad(8, 0, 1);
}

TEST_CASE("tensor stores undo the swizzle, and are clipped", "[instructions]") {
  for (const BoxCase &box : boxCases) {
    INFO("case " << &box - boxCases);
    checkStore(box);
  }
}

TEST_CASE("a multicast reaches the blocks that it names", "[instructions]") {
  TestKernel k(32, 4);
  k.kernel.clusterSize = 4;
  k.kernel.maxSharedBytes = 136;
  const Reg mbarrier = k.i32(128), isFirst = k.op(Eq, k.thread(), 0);
  const Reg isNamed = k.op(Ne, k.block(), 2);
  k.input(i32, 32);
  const int map = k.tensorMap(i32, {{32}}, {32}, {1});
  initMbarrier(k, mbarrier);
  k.when(k.op(Eq, k.threadInGrid(), 32), [&] {
    k.add(instr::TensorCopy{map, {k.i32(0)}, k.shared(i32), mbarrier, k.i32(0b1011)});
  });
  k.when(isNamed, [&] {
    k.add(instr::Arrive{mbarrier, k.i32(128), {}, isFirst});
    k.add(instr::Wait{mbarrier, k.i32(0)});
  });
  k.store(k.global(i32, k.output(i32, 128), k.threadInGrid()),
          k.load(k.shared(i32, k.thread()), 1, isNamed));
  k.sync(Kind::ClusterStarted);
  k.sync(Kind::ClusterWait);
  checkOutput(k.finish(), {numbers(i32, 32, [](int i) { return i + 1; })},
              numbers(i32, 128, [](int i) { return i / 32 == 2 ? 0 : i % 32 + 1; }), 90);
}

TEST_CASE("an mbarrier counts the bytes that another block stores", "[instructions]") {
  TestKernel k(32, 2);
  k.kernel.clusterSize = 2;
  k.kernel.maxSharedBytes = 136;
  const Reg mbarrier = k.i32(128);
  initMbarrier(k, mbarrier);
  k.add(instr::Store{.values = {k.threadInGrid()},
                     .address = k.shared(i32, k.thread(), 0, k.op(Xor, k.block(), 1)),
                     .mbarrier = mbarrier});
  k.add(instr::Arrive{mbarrier, k.i32(128), {}, k.elect()});
  k.add(instr::Wait{mbarrier, k.i32(0), true});
  k.store(k.global(i32, k.output(i32, 64), k.threadInGrid()),
          k.load(k.shared(i32, k.op(Xor, k.thread(), 1))));
  checkOutput(k.finish(), {}, numbers(i32, 64, [](int i) { return i ^ 33; }), 90);
}

TEST_CASE("mbarriers and named barriers hand a buffer back and forth", "[instructions]") {
  for (bool usesMbarriers : {false, true}) {
    TestKernel k(64);
    k.kernel.maxSharedBytes = 144;
    const Reg out = k.output(i32, 160), lane = k.op(Rem, k.thread(), 32);
    enum : uint8_t { Full, Empty };
    if (usesMbarriers)
      for (int which : {Full, Empty})
        initMbarrier(k, k.i32(128 + 8 * which), 32);
    const auto signal = [&](int which) {
      k.add(usesMbarriers ? Instr(instr::Arrive{k.i32(128 + 8 * which)})
                          : instr::NamedBarrier{k.i32(1 + which), 64, false});
    };
    const auto await = [&](int which, Reg step) {
      k.add(usesMbarriers ? Instr(instr::Wait{k.i32(128 + 8 * which), k.op(And, step, 1)})
                          : instr::NamedBarrier{k.i32(1 + which), 64});
    };
    k.repeat(5, [&](Reg step) {
      const Reg i = k.op(Add, {k.op(Mul, step, 32), lane});
      k.when(k.op(Lt, k.thread(), 32), [&] {
        k.store(k.shared(i32, lane), {i});
        signal(Full);
        await(Empty, step);
      });
      k.when(k.op(Lt, {k.i32(31), k.thread()}), [&] {
        await(Full, step);
        k.store(k.global(i32, out, i), k.load(k.shared(i32, k.op(Xor, lane, 31))));
        signal(Empty);
      });
    });
    checkOutput(k.finish(), {}, numbers(i32, 160, [](int i) { return i ^ 31; }),
                usesMbarriers ? 90 : 75);
  }
}

TEST_CASE("barriers do not wait for warps that have exited", "[instructions]") {
  TestKernel k(96, 2);
  k.kernel.clusterSize = 2;
  k.kernel.maxSharedBytes = 256;
  const Reg out = k.output(i32, 64);
  k.when(k.op(Lt, {k.i32(63), k.thread()}), [&] { k.add(instr::Exit{}); });
  k.store(k.shared(i32, k.thread()), {k.thread()});
  k.sync(Kind::Block);
  k.sync(Kind::ClusterArrive);
  k.sync(Kind::ClusterWait);
  k.store(k.global(i32, out, k.thread()), k.load(k.shared(i32, k.op(Xor, k.thread(), 32))));
  checkOutput(k.finish(), {}, numbers(i32, 64, [](int i) { return i ^ 32; }), 90);
}

TEST_CASE("one lane of each warp is elected", "[instructions]") {
  TestKernel k(96);
  k.add(instr::Atomic{Combiner::Sum,
                      {k.i32(1)},
                      k.global(i32, k.input(i32, 3, true), k.op(Div, k.thread(), 32)),
                      k.elect()});
  onEachDevice(
      k.finish(), {numbers(i32, 3, [](int i) { return i; })},
      [](const RunResult &result, bool) {
        CHECK(
            (result.updatedInputs.at(0) == toBytes(numbers(i32, 3, [](int i) { return i + 1; }))));
      },
      90);
}

TEST_CASE("asynchronous copies land group by group", "[instructions]") {
  const auto build = [](int lag) {
    TestKernel k;
    k.kernel.maxSharedBytes = 3 * 128;
    const Reg in = k.input(i32, 96), out = k.output(i32, 96);
    for (int64_t group = 0; group < 3; ++group) {
      k.add(instr::AsyncCopy{k.shared(i32, k.thread(), 32 * group),
                             k.global(i32, in, k.thread(), 32 * group)});
      k.sync(Kind::CommitCopies);
    }
    for (int64_t group = 0; group < 3; ++group) {
      k.sync(Kind::CopyGroups, int(2 - group) + lag);
      k.sync(Kind::Warp);
      k.store(k.global(i32, out, k.thread(), 32 * group),
              k.load(k.shared(i32, k.op(Xor, k.thread(), 1), 32 * group)));
    }
    return k.finish();
  };
  checkOutput(build(0), {numbers(i32, 96, [](int i) { return i; })},
              numbers(i32, 96, [](int i) { return i ^ 1; }), 80);
  checkFault(build(1), "leaves too many groups");
}
