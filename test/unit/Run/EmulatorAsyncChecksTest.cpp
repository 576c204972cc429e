// The emulator's checks of barriers, tensor copies and warpgroup products, one by one.
#include "KernelRuns.h"
#include "TestKernel.h"

using namespace fusec;
using namespace fusec::test;

namespace {

using Kind = instr::Sync::Kind;
using enum ScalarOp;
constexpr DType i32 = DType::I32;
constexpr int mbarrier = 8192;

Reg isThread(TestKernel &k, int thread) { return k.op(Eq, k.thread(), thread); }
Reg otherRank(TestKernel &k) { return k.op(Xor, k.block(), 1); }

void init(TestKernel &k, int arrivals = 1, Kind barrier = Kind::ClusterStarted) {
  k.when(isThread(k, 0), [&] {
    k.add(instr::InitMbarrier{k.i32(mbarrier), arrivals});
    k.sync(Kind::MbarrierFence);
  });
  k.sync(barrier);
  if (barrier != Kind::Block)
    k.sync(Kind::ClusterWait);
}

void arrive(TestKernel &k, int bytes = 0, Reg rank = {}) {
  k.add(instr::Arrive{k.i32(mbarrier), bytes > 0 ? k.i32(bytes) : Reg(), rank, isThread(k, 0)});
}

void wait(TestKernel &k, int parity) { k.add(instr::Wait{k.i32(mbarrier), k.i32(parity)}); }

/// By thread 0, of a box of 128 bytes from a tensor of 64 elements.
struct Copy {
  int coordinate = 0, sharedOffset = 0, extent = 64, start = 0;
  bool stores = false, isWritable = true;
  Reg multicast;

  void operator()(TestKernel &k) const {
    k.input(i32, 64, isWritable);
    const int map = k.tensorMap(i32, {{32}}, {extent}, {1}, start);
    k.when(isThread(k, 0), [&] {
      k.add(instr::TensorCopy{map,
                              {k.i32(coordinate)},
                              k.shared(i32, {}, sharedOffset),
                              stores ? Reg() : k.i32(mbarrier),
                              multicast});
    });
  }
};

void multiply(TestKernel &k, const std::vector<int> &sums, Reg start = {}) {
  const instr::SharedMatrix factor{k.shared(DType::F16, start)};
  k.sync(Kind::WarpgroupFence);
  k.add(instr::WarpgroupMultiply{sums, factor, factor});
  k.sync(Kind::CommitProducts);
}

std::vector<int> newSums(TestKernel &k, int count = 4) { return k.variables(DType::F32, count); }

struct FaultCase {
  const char *message;
  void (*build)(TestKernel &);
};

/// Each runs as one cluster of two blocks of one warpgroup.
const FaultCase faultCases[] = {
    {"may be uninitialized", [](TestKernel &k) { wait(k, 0); }},
    {"initialized twice",
     [](TestKernel &k) {
       init(k);
       init(k);
     }},
    {"an mbarrier lies there",
     [](TestKernel &k) {
       init(k);
       k.load(k.shared(i32, {}, mbarrier / 4 + 1));
     }},
    {"the parity is 2",
     [](TestKernel &k) {
       init(k);
       wait(k, 2);
     }},
    {"has 1 of 2 arrivals",
     [](TestKernel &k) {
       init(k, 2);
       arrive(k);
       wait(k, 0);
     }},
    {"gets more arrivals",
     [](TestKernel &k) {
       init(k, 100);
       k.add(instr::Arrive{k.i32(mbarrier)});
     }},
    {"can be lapped",
     [](TestKernel &k) {
       init(k);
       arrive(k);
       wait(k, 0);
       arrive(k);
     }},
    {"more bytes than it expects",
     [](TestKernel &k) {
       init(k);
       arrive(k, 128);
       Copy{}(k);
       Copy{.sharedOffset = 32}(k);
     }},
    {"does not acquire the cluster",
     [](TestKernel &k) {
       init(k);
       k.add(instr::Store{.values = {k.thread()},
                          .address = k.shared(i32, k.thread(), 0, otherRank(k)),
                          .mbarrier = k.i32(mbarrier)});
       arrive(k, 512);
       wait(k, 0);
       k.load(k.shared(i32));
     }},
    {"has started",
     [](TestKernel &k) {
       init(k, 1, Kind::Block);
       arrive(k, 0, otherRank(k));
     }},
    {"has started",
     [](TestKernel &k) {
       init(k, 1, Kind::Block);
       Copy{.multicast = k.i32(0b11)}(k);
     }},
    {"may have exited",
     [](TestKernel &k) {
       init(k);
       arrive(k, 0, otherRank(k));
     }},
    {"block 1 may have exited",
     [](TestKernel &k) {
       init(k);
       arrive(k, 128);
       k.when(k.op(Eq, k.block(), 0), [&] {
         Copy{.multicast = k.i32(0b11)}(k);
         wait(k, 0);
       });
     }},
    {"names no block", [](TestKernel &k) { Copy{.multicast = k.i32(0)}(k); }},
    {"no block of rank 2", [](TestKernel &k) { Copy{.multicast = k.i32(0b100)}(k); }},
    {"does not fall on 16 bytes", [](TestKernel &k) { Copy{.coordinate = 2}(k); }},
    {"it needs 128 bytes", [](TestKernel &k) { Copy{.sharedOffset = 16}(k); }},
    {"negative coordinate", [](TestKernel &k) { Copy{.coordinate = -4, .stores = true}(k); }},
    {"reaches the end of a row", [](TestKernel &k) { Copy{.extent = 9, .stores = true}(k); }},
    {"in is read-only", [](TestKernel &k) { Copy{.stores = true, .isWritable = false}(k); }},
    {"a tensor map is out of bounds", [](TestKernel &k) { Copy{.extent = 65}(k); }},
    {"an extent is not from 1", [](TestKernel &k) { Copy{.extent = 0}(k); }},
    {"its address is not a multiple of 16",
     [](TestKernel &k) { Copy{.extent = 8, .start = 1}(k); }},
    {"before the wait for prior kernels",
     [](TestKernel &k) {
       k.kernel.launchesEarly = true;
       Copy{}(k);
       k.sync(Kind::PriorKernels);
     }},
    {"the thread ends while this store",
     [](TestKernel &k) {
       Copy{.stores = true}(k);
       k.sync(Kind::StoreGroups);
     }},
    {"no ProxyFence",
     [](TestKernel &k) {
       k.store(k.shared(i32, k.thread()), {k.thread()});
       k.sync(Kind::Block);
       k.sync(Kind::ProxyFence);
       multiply(k, newSums(k));
     }},
    {"a warpgroup product may still read there",
     [](TestKernel &k) {
       multiply(k, newSums(k));
       k.sync(Kind::Block);
       k.store(k.shared(i32, k.thread()), {k.thread()});
       k.add(instr::WarpgroupWait{});
     }},
    {"a tensor copy may still write there",
     [](TestKernel &k) {
       init(k);
       arrive(k, 128);
       Copy{}(k);
       k.when(k.op(Lt, k.thread(), 96), [&] { wait(k, 0); });
       multiply(k, newSums(k));
     }},
    {"the thread ends while this product", [](TestKernel &k) { multiply(k, newSums(k)); }},
    {"offset 128 is misaligned", [](TestKernel &k) { multiply(k, newSums(k), k.i32(64)); }},
    {"different operands",
     [](TestKernel &k) { multiply(k, newSums(k), k.op(Mul, k.op(Div, k.thread(), 64), 16)); }},
    {"a product of another shape",
     [](TestKernel &k) {
       const std::vector<int> sums = newSums(k, 8);
       multiply(k, sums);
       multiply(k, {sums.begin(), sums.begin() + 4});
     }},
    {"variable 0 is used before the WarpgroupWait",
     [](TestKernel &k) {
       multiply(k, newSums(k));
       k.add(instr::Write{0, k.constant({DType::F32})});
     }},
    {"goes the wrong way", [](TestKernel &k) { k.add(instr::SetRegisters{24, true}); }},
    {"no named barrier 16", [](TestKernel &k) { k.add(instr::NamedBarrier{k.i32(16), 128}); }},
    {"more threads arrive than it expects",
     [](TestKernel &k) { k.add(instr::NamedBarrier{k.i32(1), 64}); }},
    {"others expect",
     [](TestKernel &k) {
       k.when(k.op(Lt, k.thread(), 32), [&] { k.add(instr::NamedBarrier{k.i32(1), 64}); });
       k.when(k.op(Le, {k.i32(96), k.thread()}), [&] { k.add(instr::NamedBarrier{k.i32(1), 96}); });
     }},
    {"race on shared memory",
     [](TestKernel &k) {
       k.store(k.shared(i32, k.thread()), {k.thread()});
       k.add(instr::NamedBarrier{k.i32(1), 128, false});
       k.load(k.shared(i32, k.op(Xor, k.thread(), 32)));
     }},
    {"race on shared memory",
     [](TestKernel &k) {
       k.store(k.shared(i32, k.thread()), {k.thread()});
       k.sync(Kind::Warp);
       k.load(k.shared(i32, k.op(Xor, k.thread(), 32)));
     }},
};

} // namespace

TEST_CASE("the emulator finds each misuse of an asynchronous instruction") {
  for (const FaultCase &fault : faultCases) {
    TestKernel k(warpgroupSize, 2);
    k.kernel.clusterSize = 2;
    k.kernel.maxSharedBytes = mbarrier + instr::mbarrierBytes;
    fault.build(k);
    checkFault(k.finish(), fault.message);
  }
}
