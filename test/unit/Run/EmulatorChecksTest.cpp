// Each of the emulator's checks fires on a kernel that deserves it.
#include "KernelCases.h"
#include "KernelRuns.h"

#include <cstring>

using namespace fusec;
using namespace fusec::test;

namespace {

using Kind = instr::Sync::Kind;
constexpr DType i32 = DType::I32;

Reg isBelow(TestKernel &k, int limit) { return k.op(ScalarOp::Lt, {k.thread(), k.i32(limit)}); }

Address otherBlock(TestKernel &k) {
  return k.shared(i32, k.thread(), 0, k.op(ScalarOp::Xor, {k.block(), k.i32(1)}));
}

void meet(TestKernel &k, Kind arrival) {
  k.sync(arrival);
  k.sync(Kind::ClusterWait);
}

struct FaultCase {
  const char *message;
  void (*build)(TestKernel &);
};

/// Each runs as one cluster of two blocks of 64 threads, with 256 bytes of shared memory.
const FaultCase faultCases[] = {
    {"4 bytes at offset 252 are out of bounds: in has 252 bytes",
     [](TestKernel &k) { k.load(k.global(i32, k.input(i32, 63), k.thread())); }},
    {"at offset -4 are out of bounds",
     [](TestKernel &k) { k.load(k.global(i32, k.output(i32, 64), k.thread(), -1)); }},
    {"at offset 256 are out of bounds: first has 256 bytes",
     [](TestKernel &k) {
       k.plan.workspaceBytes = 512;
       k.pointer({Buffer::Kind::Workspace, 0, 256, 256, "second"});
       k.load(k.global(i32, k.pointer({Buffer::Kind::Workspace, 0, 0, 256, "first"}), {}, 64));
     }},
    {"belongs to no buffer", [](TestKernel &k) { k.load(k.global(i32, k.input(i32, 0))); }},
    {"16 bytes at offset 8 of in are misaligned",
     [](TestKernel &k) { k.load(k.global(i32, k.input(i32, 8), {}, 2), 4); }},
    {"in is read-only", [](TestKernel &k) { k.store(k.global(i32, k.input(i32, 1)), {k.i32(0)}); }},
    {"out of bounds: shared memory has 256 bytes",
     [](TestKernel &k) { k.load(k.shared(i32, k.thread(), 1)); }},
    {"of shared memory are misaligned", [](TestKernel &k) { k.load(k.shared(i32, {}, 1), 2); }},
    {"race on shared memory", [](TestKernel &k) { k.store(k.shared(i32), {k.thread()}); }},
    {"race on shared memory",
     [](TestKernel &k) {
       k.store(k.shared(i32, k.thread()), {k.i32(1)});
       k.load(k.shared(i32));
     }},
    {"another thread's read",
     [](TestKernel &k) {
       k.load(k.shared(i32));
       k.shuffle(instr::Shuffle::Kind::Xor, k.thread(), k.i32(1));
       k.store(k.shared(i32), {k.i32(1)}, isBelow(k, 1));
     }},
    {"another thread's write",
     [](TestKernel &k) {
       k.store(k.shared(i32, k.thread()), {k.i32(1)});
       meet(k, Kind::ClusterStarted);
       k.load(otherBlock(k));
     }},
    {"race on shared memory",
     [](TestKernel &k) {
       k.add(instr::AsyncCopy{k.shared(i32, k.thread()), k.global(i32, k.input(i32, 1))});
       k.sync(Kind::Block);
       k.sync(Kind::AsyncCopies);
       k.load(k.shared(i32));
     }},
    {"deadlock", [](TestKernel &k) { k.when(isBelow(k, 32), [&] { k.sync(Kind::Block); }); }},
    {"deadlock",
     [](TestKernel &k) {
       k.when(isBelow(k, 31), [&] { k.shuffle(instr::Shuffle::Kind::Xor, k.thread(), k.i32(1)); });
     }},
    {"deadlock",
     [](TestKernel &k) { k.when(isBelow(k, 32), [&] { meet(k, Kind::ClusterArrive); }); }},
    {"threads diverge",
     [](TestKernel &k) {
       k.when(isBelow(k, 32), [&] { k.sync(Kind::Block); });
       k.when(k.op(ScalarOp::Not, {isBelow(k, 32)}), [&] { k.sync(Kind::Block); });
     }},
    {"has started", [](TestKernel &k) { k.load(otherBlock(k)); }},
    {"no block of rank 2", [](TestKernel &k) { k.load(k.shared(i32, {}, 0, k.i32(2))); }},
    {"may have exited",
     [](TestKernel &k) {
       meet(k, Kind::ClusterArrive);
       k.load(otherBlock(k));
     }},
    {"without having arrived", [](TestKernel &k) { k.sync(Kind::ClusterWait); }},
    {"twice without a wait",
     [](TestKernel &k) {
       k.sync(Kind::ClusterStarted);
       k.sync(Kind::ClusterArrive);
     }},
    {"before the wait for prior kernels",
     [](TestKernel &k) {
       k.kernel.launchesEarly = true;
       k.load(k.global(i32, k.input(i32, 1)));
       k.sync(Kind::PriorKernels);
     }},
};

int32_t firstWord(const TensorBytes &bytes) {
  int32_t word = 0;
  std::memcpy(&word, bytes.data(), sizeof(word));
  return word;
}

} // namespace

TEST_CASE("the emulator finds each fault in any order of threads") {
  for (const FaultCase &fault : faultCases) {
    TestKernel k(64, 2);
    k.kernel.clusterSize = 2;
    k.kernel.maxSharedBytes = 256;
    fault.build(k);
    checkFault(k.finish(), fault.message);
  }
}

TEST_CASE("an asynchronous copy cannot be read before its wait") {
  checkFault(copyThroughShared(1, false), "an asynchronous copy may still write there");
}

TEST_CASE("a trap is an error with its message") {
  CHECK(failureOf<Error>(loopAndBarrier(63)) ==
        "device-side assertion failed: too \"far\" $1 {}\n");
}

TEST_CASE("memory starts poisoned, and masked accesses touch none") {
  TestKernel k;
  k.kernel.maxSharedBytes = 16;
  k.plan.workspaceBytes = 256;
  const Reg off = isBelow(k, 0);
  const Reg workspace = k.pointer({Buffer::Kind::Workspace, 0, 0, 4, "scratch"});
  const Reg out = k.output(i32, 4);
  k.store(k.global(i32, out, {}, 0), k.load(k.shared(i32)));
  k.store(k.global(i32, out, {}, 1), k.load(k.global(i32, workspace)));
  k.store(k.global(i32, out, {}, 2), {k.i32(0)}, off);
  k.store(k.global(i32, out, {}, 3), k.load(k.global(i32, workspace, {}, 99), 1, off));
  const Plan plan = k.finish();
  TensorBytes expected(12, poisonByte);
  expected.resize(16);
  CHECK((makeEmulator({{plan}})->run({}).outputs[0] == expected));
}

TEST_CASE("the seed decides the order of blocks and threads") {
  TestKernel k(64, 16);
  k.store(k.global(i32, k.output(i32, 1)), {k.threadInGrid()});
  const Plan plan = k.finish();
  const auto last = [&](uint64_t seed) {
    return firstWord(makeEmulator({{plan}}, {.seed = seed})->run({}).outputs[0]);
  };
  CHECK(last(1) == last(1));
  CHECK((last(1) / 64 != last(2) / 64 || last(1) / 64 != last(3) / 64));
  CHECK((last(1) % 64 != last(2) % 64 || last(1) % 64 != last(3) % 64));
}

TEST_CASE("host values, optional pointers and misalignment reach a kernel") {
  TestKernel k;
  k.plan.interface.inputs = {{.name = "z", .type = DType::C64, .isHostScalar = true}};
  k.plan.interface.usesRandom = k.plan.interface.usesStatus = true;
  const Reg out = k.output(i32, 1);
  const Reg terms[] = {
      k.param({"im", DType::F64}, {HostValue{HostValue::Kind::Scalar, 0, 1}}),
      k.param({"seed"}, {HostValue{HostValue::Kind::Seed}}), k.param({"sms", i32}, {smCount()}),
      k.load(k.global(DType::I64, k.pointer({.kind = Buffer::Kind::DeviceOffset})))[0],
      k.op(ScalarOp::And, {out, k.constant(Literal::ofInt(DType::I64, 255))})};
  Reg sum = k.i32(0);
  for (Reg term : terms)
    sum = k.op(ScalarOp::Add, {sum, k.cast(ScalarOp::Convert, term, i32)});
  k.store(k.global(i32, k.pointer({.kind = Buffer::Kind::DeviceStatus})), {sum});
  const Plan plan = k.finish();
  const Invocation invocation{.inputs = {{}},
                              .scalars = {{0, {1, 50000}}},
                              .seed = 6000,
                              .deviceOffset = 700,
                              .misaligned = true};
  CHECK(makeEmulator({{plan}}, {.multiprocessors = 80})->run(invocation).status == 56784);
}
