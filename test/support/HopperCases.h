// Kernels with tensor copies and tensor cores, for tests that print, verify or assemble them.
#pragma once

#include "TestKernel.h"

namespace fusec::test {

/// Adds a parameter for a new input of as many elements as the box, and gives its number.
inline int addTensorMap(TestKernel &k, DType type, const TensorBox &box) {
  TensorMap map{BufferRef{int(k.plan.buffers.size())}};
  int64_t elements = 1;
  for (int extent : box.extents) {
    map.extents.emplace_back(extent);
    map.strides.emplace_back(elements);
    elements *= extent;
  }
  k.plan.buffers.push_back({Buffer::Kind::Input, int(k.plan.interface.inputs.size()), 0, 0, "in"});
  k.plan.interface.inputs.push_back({"in", type, {elements}, {1}});
  k.kernel.params.push_back({"map", type, 0, box});
  k.launch.arguments.emplace_back(map);
  return int(k.kernel.params.size() - 1);
}

inline std::vector<int> addSums(TestKernel &k, DType type, int columns) {
  std::vector<int> sums;
  for (int i = 0; i < columns / 2; ++i) {
    sums.push_back(int(k.kernel.variableTypes.size()));
    k.kernel.variableTypes.push_back(type);
  }
  return sums;
}

inline Reg readSum(TestKernel &k, int sum) {
  return k.define(instr::Read{k.reg(k.kernel.variableTypes[sum]), sum});
}

/// One wgmma, whose sums start from memory.
inline Plan oneWarpgroupProduct(DType left, DType right, int columns, bool isKMajor = true) {
  using Sync = instr::Sync::Kind;
  TestKernel k(warpgroupSize);
  const DType type = findMmaType(left)->sum;
  const std::vector<int> sums = addSums(k, type, columns);
  const Reg data = k.input(type, 64L * columns, true), thread = k.thread();
  const auto place = [&](int sum) {
    return k.global(type, data, thread, int64_t{warpgroupSize} * sum);
  };
  for (int sum : sums) {
    const Reg value = k.load(place(sum))[0];
    k.add(instr::Write{sum, k.op(ScalarOp::Add, {value, value})});
  }
  k.sync(Sync::WarpgroupFence);
  k.add(instr::WarpgroupMultiply{
      sums, {k.shared(left)}, {k.shared(right, {}, 8192), isKMajor, isKMajor ? 0 : 2048}});
  k.sync(Sync::CommitProducts);
  k.add(instr::WarpgroupWait{0, sums});
  for (int sum : sums)
    k.store(place(sum), {readSum(k, sum)});
  return k.finish();
}

/// One mma.sync on fragments from shared memory.
inline Plan oneFragmentProduct(DType type, Target target) {
  TestKernel k;
  k.plan.target = target;
  const DType sum = findMmaType(type)->sum;
  instr::MultiplyFragments multiply{.left = std::vector<Reg>(16 / byteSize(type))};
  std::ranges::generate(multiply.left, [&] { return k.reg(type); });
  k.add(instr::LoadFragments{multiply.left, k.shared(type)});
  multiply.right.assign(multiply.left.begin(), multiply.left.begin() + 8 / byteSize(type));
  multiply.sums = k.load(k.shared(sum), 4);
  multiply.results = {k.reg(sum), k.reg(sum), k.reg(sum), k.reg(sum)};
  k.add(multiply);
  k.store(k.global(sum, k.output(sum, 4)), multiply.results);
  return k.finish();
}

/// The instructions of a persistent bf16 product in tiles of 128 x 256 x 64, with a producer, two
/// consumers and clusters of two. It is not meant to run.
class Pipeline {
public:
  /// `epilogue` maps each sum.
  explicit Pipeline(const std::function<Reg(TestKernel &, Reg)> &epilogue = {})
      : epilogue(epilogue) {
    k.kernel.clusterSize = 2;
    k.kernel.maxSharedBytes = mbarriers + 2 * stages * instr::mbarrierBytes;
    k.when(k.op(ScalarOp::Eq, {k.thread(), k.i32(0)}), [&] {
      k.add(instr::PrefetchTensorMap{left});
      for (int stage = 0; stage < stages; ++stage) {
        k.add(instr::InitMbarrier{full(k.i32(stage)), 1});
        k.add(instr::InitMbarrier{empty(k.i32(stage)), 4});
      }
    });
    for (Sync kind : {Sync::MbarrierFence, Sync::ClusterStarted, Sync::ClusterWait})
      k.sync(kind);
    k.when(k.op(ScalarOp::Lt, {warp, k.i32(4)}), [&] {
      k.add(instr::SetRegisters{40, false});
      k.when(k.op(ScalarOp::Eq, {warp, k.i32(0)}),
             [&] { k.when(k.define(instr::Elect{k.reg(DType::Bool)}), [&] { produce(); }); });
      k.add(instr::Exit{});
    });
    k.add(instr::SetRegisters{232, true});
    repeat(tiles, [&](Reg tile) {
      consume(tile);
      storeTile(tile);
    });
  }

  Plan finish() const { return k.finish(); }

private:
  using Sync = instr::Sync::Kind;
  static constexpr DType type = DType::BF16;
  static constexpr int stages = 2, leftBytes = 16384, stageBytes = 3 * leftBytes;
  static constexpr int results = stages * stageBytes, mbarriers = results + 65536;

  void produce() {
    repeat(k.op(ScalarOp::Mul, {tiles, steps}), [&](Reg count) {
      const Reg stage = low(count);
      const Reg along = scaled(count, 64);
      k.add(instr::Wait{empty(stage), k.op(ScalarOp::Xor, {parity(count), k.i32(1)})});
      k.add(instr::Arrive{full(stage), k.i32(stageBytes)});
      k.add(
          instr::TensorCopy{left, {along, k.block()}, at(scaled(stage, stageBytes)), full(stage)});
      k.add(instr::TensorCopy{right,
                              {along, k.block()},
                              at(scaled(stage, stageBytes, leftBytes)),
                              full(stage),
                              k.i32(3)});
    });
  }

  void consume(Reg tile) {
    const Reg rank = k.op(ScalarOp::And, {k.thread(), k.i32(warpgroupSize - 1)});
    repeat(steps, [&](Reg step) {
      const Reg count = k.op(ScalarOp::Add, {k.op(ScalarOp::Mul, {tile, steps}), step});
      const Reg start = scaled(low(count), stageBytes);
      const Reg isLater = k.op(ScalarOp::Lt, {k.i32(0), step});
      k.add(instr::Wait{full(low(count)), parity(count)});
      k.sync(Sync::WarpgroupFence);
      for (int64_t along = 0; along < 64; along += 16)
        k.add(instr::WarpgroupMultiply{sums,
                                       {at(start, along)},
                                       {at(start, leftBytes / 2 + along)},
                                       along == 0 ? isLater : Reg()});
      k.sync(Sync::CommitProducts);
      k.add(instr::WarpgroupWait{1});
      k.add(instr::Arrive{empty(low(k.op(ScalarOp::Sub, {count, k.i32(1)}))),
                          {},
                          rank,
                          k.op(ScalarOp::And, {isLater, k.op(ScalarOp::Lt, {rank, k.i32(2)})})});
    });
    k.add(instr::WarpgroupWait{0, sums});
  }

  void storeTile(Reg tile) {
    for (size_t first = 0; first < sums.size(); first += 8) {
      std::vector<Reg> values;
      for (size_t i = first; i < first + 8; ++i) {
        const Reg sum = readSum(k, sums[i]);
        values.push_back(k.cast(ScalarOp::Narrow, epilogue ? epilogue(k, sum) : sum, type));
      }
      k.add(instr::StoreFragments{values, at(scaled(k.thread(), 16, results), 256L * first)});
    }
    k.sync(Sync::ProxyFence);
    k.add(instr::NamedBarrier{k.i32(1), 2 * warpgroupSize});
    k.when(k.op(ScalarOp::Eq, {k.thread(), k.i32(warpgroupSize)}), [&] {
      k.add(instr::TensorCopy{result, {scaled(tile, 64), k.block()}, at(k.i32(results))});
      k.sync(Sync::CommitStores);
      k.sync(Sync::StoreGroups);
    });
    k.sync(Sync::Warp);
  }

  void repeat(Reg count, const std::function<void(Reg)> &build) {
    const Reg counter = k.reg(DType::I32), begin = k.i32(0), step = k.i32(1);
    k.add(instr::Loop{counter, begin, count, step, k.nest([&] { build(counter); })});
  }
  Reg scaled(Reg value, int factor, int start = 0) {
    return k.op(ScalarOp::Add, {k.op(ScalarOp::Mul, {value, k.i32(factor)}), k.i32(start)});
  }
  Reg low(Reg value) { return k.op(ScalarOp::And, {value, k.i32(1)}); }
  Reg parity(Reg count) { return low(k.op(ScalarOp::Shr, {count, k.i32(1)})); }
  Reg full(Reg stage) { return scaled(stage, 2 * instr::mbarrierBytes, mbarriers); }
  Reg empty(Reg stage) {
    return scaled(stage, 2 * instr::mbarrierBytes, mbarriers + instr::mbarrierBytes);
  }
  static Address at(Reg bytes, int64_t displacement = 0) {
    return {Space::Shared, type, bytes, {}, displacement};
  }

  std::function<Reg(TestKernel &, Reg)> epilogue;
  TestKernel k{3 * warpgroupSize, 2};
  const int left = addTensorMap(k, type, {{64, 128}, 128});
  const int right = addTensorMap(k, type, {{64, 128}, 128});
  const int result = addTensorMap(k, type, {{64, 128}, 128});
  const Reg tiles = k.param({"tiles", DType::I32}, {1}),
            steps = k.param({"steps", DType::I32}, {1});
  const Reg warp =
      k.shuffle(instr::Shuffle::Kind::From, k.op(ScalarOp::Shr, {k.thread(), k.i32(5)}), k.i32(0));
  const std::vector<int> sums = addSums(k, DType::F32, 256);
};

/// What `Pipeline` lacks, none of which needs sm_90a.
inline Plan groupsAndBarriers() {
  using Sync = instr::Sync::Kind;
  TestKernel k(64);
  const int map = addTensorMap(k, DType::F32, {{32}});
  const Reg zero = k.i32(0), leads = k.define(instr::Elect{k.reg(DType::Bool)});
  k.add(instr::InitMbarrier{zero, 2});
  k.add(instr::Arrive{zero, k.i32(128), {}, leads});
  k.add(instr::Arrive{zero});
  k.add(instr::TensorCopy{map, {zero}, {Space::Shared, DType::F32, zero, {}, 32}, zero});
  k.add(instr::Wait{zero, zero, true});
  k.sync(Sync::CommitCopies);
  k.add(instr::Sync{Sync::CopyGroups, 2});
  k.add(instr::NamedBarrier{k.i32(3), 64, false});
  k.add(instr::Exit{});
  return k.finish();
}

} // namespace fusec::test
