// The printers and verifiers of kernels and plans.
#include "Catch.h"
#include "HopperCases.h"
#include "KernelCases.h"
#include "NestedChoices.h"
#include "fusec/Kernel/Module.h"

using namespace fusec;
using namespace fusec::test;

namespace {

template <typename Failure>
void checkFails(std::string_view part, const std::function<void()> &action) {
  std::string message = "no failure";
  try {
    action();
  } catch (const Failure &failure) {
    message = failure.what();
  }
  INFO(message << "\nshould say: " << part);
  CHECK(message.find(part) != std::string::npos);
}

} // namespace

TEST_CASE("a kernel prints one instruction a line") {
  CHECK(toString(copyThroughShared(2).kernels[0]) ==
        R"(kernel test(in: i64, out: i64) threads=32 shared=256 {
  %0: i32 = thread
  %1: i32 = 2
  %2: i32 = mul %0, %1
  %3: i32 = 0
  %4: i64 = param in
  %5: i32 = thread
  %6: i32 = 31
  %7: bool = lt %5, %6
  async_copy shared i32 %3[%2] = global i32 %4[%2] x 2 if %7
  sync.async_copies
  %8: i32 = 0
  %9, %10 = load shared i32 %8[%2]
  %11: i64 = param out
  store global i32 %11[%2] = %9, %10 reuse=never
}
)");
}

TEST_CASE("kernels that differ only in the bits of a NaN are not merged") {
  Module module;
  for (const uint64_t bits : {0x7fc00000U, 0xffffffffU, 0x7fc00000U})
    module.entries.emplace_back().kernels.push_back(
        {.regTypes = {DType::F32}, .body = {instr::Constant{Reg{0}, {DType::F32, bits}}}});
  linkKernels(module);
  CHECK(module.kernels().size() == 2);
}

TEST_CASE("mbarriers and tensor copies print all their fields") {
  Plan plan = groupsAndBarriers();
  plan.interface.name = "copies";
  CHECK(toString(plan) == R"(plan copies for sm_90 {
  buffer in: input 0
  launch test(map(in start=0 extents=[32] strides=[1])) blocks=1
}

kernel test(map: f32 box=32 swizzle=0) threads=64 {
  %0: i32 = 0
  %1: bool = elect
  mbarrier.init %0 arrivals=2
  %2: i32 = 128
  mbarrier.arrive %0 bytes=%2 if %1
  mbarrier.arrive %0
  tensor_copy shared f32 %0[32] = map#0[%0] mbarrier=%0
  mbarrier.wait.cluster %0 parity=%0
  sync.commit_copies
  sync.copy_groups pending=2
  %3: i32 = 3
  barrier.arrive %3 threads=64
  exit
}
)");
}

TEST_CASE("warpgroup instructions print all their fields") {
  const std::string text = toString(oneWarpgroupProduct(DType::F16, DType::F16, 8, false)) +
                           toString(Pipeline().finish());
  for (const char *part :
       {"sync.warpgroup_fence\n", "v0, v1, v2, v3 += warpgroup_multiply shared f16 %",
        "[8192] mn_major panel=2048\n", "sync.commit_products\n",
        "warpgroup_wait pending=0 (v0, v1, v2, v3)\n", "warpgroup_wait pending=1 ()\n",
        "decrease_registers 40\n", "increase_registers 232\n", " accumulates=%", " multicast=%",
        " rank=%", "tensor_copy map#2[", "store_fragments shared bf16 %",
        "box=64x128 swizzle=128"}) {
    INFO(part);
    CHECK(text.find(part) != std::string::npos);
  }
}

TEST_CASE("only warpgroup instructions tie a kernel to its architecture") {
  const Plan specific = oneWarpgroupProduct(DType::F16, DType::F16, 8), plain = groupsAndBarriers();
  CHECK_FALSE(specific.isPortable(specific.steps));
  CHECK(plain.isPortable(plain.steps));
}

TEST_CASE("a plan prints as a tree") {
  const std::string text = toString(nestedChoices());
  CHECK(text.substr(0, text.find("\nkernel")) == R"(plan nested for sm_90 {
  buffer out: output 0
  choice {
    variant "vector" {
      align out to 16
      prefer (M >= 10)
      choice {
        variant "short" {
          require (8 >= M)
          launch test(out) blocks=1
        }
        variant "long" {
          launch test(out) blocks=2
        }
      }
    }
    variant "scalar" {
      launch test(out) blocks=3
    }
  }
  choice {
    variant "clustered" {
      launch other(out) blocks=16
    }
    variant "plain" {
      repeat $i below 3 {
        launch test(out) blocks=4 * $i
      }
    }
  }
}
)");
}

TEST_CASE("the verifier refuses broken kernels and plans") {
  const std::pair<const char *, void (*)(TestKernel &)> cases[] = {
      {"defined and in scope", [](TestKernel &k) { k.op(ScalarOp::Neg, {k.reg(DType::I32)}); }},
      {"defined and in scope",
       [](TestKernel &k) {
         Reg inner;
         k.when(k.constant({DType::Bool, 1}), [&] { inner = k.i32(1); });
         k.op(ScalarOp::Neg, {inner});
       }},
      {"assigned once", [](TestKernel &k) { k.add(instr::Special{k.i32(0)}); }},
      {"has the number 7", [](TestKernel &k) { k.add(instr::Special{{7}}); }},
      {"each operand has its type",
       [](TestKernel &k) { k.op(ScalarOp::Add, {k.i32(1), k.constant({DType::I64, 1})}); }},
      {"accepts its operands' type", [](TestKernel &k) { k.op(ScalarOp::Exp, {k.i32(1)}); }},
      {"covers 1, 2, 4, 8 or 16 bytes", [](TestKernel &k) { k.load(k.shared(DType::I32), 3); }},
      {"whole warps", [](TestKernel &k) { k.kernel.threads = 48; }},
      {"waits for prior kernels", [](TestKernel &k) { k.kernel.launchesEarly = true; }},
      {"sm_75 lacks `sync.async_copies`",
       [](TestKernel &k) {
         k.plan.target = {75};
         k.sync(instr::Sync::Kind::AsyncCopies);
       }},
      {"sm_100 lacks `increase_registers 232`",
       [](TestKernel &k) {
         k.plan.target = {100};
         k.kernel.threads = warpgroupSize;
         k.add(instr::SetRegisters{232, true});
       }},
      {"sm_80 lacks `mbarrier.init",
       [](TestKernel &k) {
         k.plan.target = {80};
         k.add(instr::InitMbarrier{k.i32(0)});
       }},
      {"sm_90 lacks `", [](TestKernel &) { oneFragmentProduct(DType::F8E4M3, {}); }},
      {"whole warpgroups", [](TestKernel &k) { k.sync(instr::Sync::Kind::WarpgroupFence); }},
      {"24 to 256 registers", [](TestKernel &k) { k.add(instr::SetRegisters{100}); }},
      {"in steps of 8", [](TestKernel &) { oneWarpgroupProduct(DType::F16, DType::F16, 12); }},
      {"in steps of 16", [](TestKernel &) { oneWarpgroupProduct(DType::I8, DType::I8, 40); }},
      {"have one type", [](TestKernel &) { oneWarpgroupProduct(DType::F16, DType::BF16, 8); }},
      {"only 16-bit types",
       [](TestKernel &) { oneWarpgroupProduct(DType::F32, DType::F32, 8, false); }},
      {"own mbarrier expects",
       [](TestKernel &k) { k.add(instr::Arrive{k.i32(0), k.i32(8), k.i32(1)}); }},
      {"multiples of 16 bytes", [](TestKernel &k) { addTensorMap(k, DType::F16, {{4, 8}}); }},
      {"a swizzled box", [](TestKernel &k) { addTensorMap(k, DType::F16, {{32, 8}, 128}); }},
      {"each dimension has a coordinate",
       [](TestKernel &k) {
         k.add(instr::TensorCopy{
             addTensorMap(k, DType::F16, {{8, 8}}), {k.i32(0)}, k.shared(DType::F16)});
       }},
      {"with a box get tensor maps",
       [](TestKernel &k) {
         addTensorMap(k, DType::I64, {{8}});
         k.launch.arguments[0] = BufferRef{0};
       }},
      {"each parameter has an argument", [](TestKernel &k) { k.param({"n"}, {}); }},
      {"unknown symbol M", [](TestKernel &k) { k.launch.blocks = Expr::symbol({"M"}); }},
  };
  for (const auto &test : cases)
    checkFails<InternalError>(test.first, [&] {
      TestKernel k;
      test.second(k);
      k.finish();
    });
}

TEST_CASE("the verifier refuses a choice that some device could not make") {
  for (auto [sharedBytes, clusterSize] : {std::pair{100 * 1024, 1}, {0, 16}}) {
    Plan plan = nestedChoices();
    plan.kernels[0].maxSharedBytes = sharedBytes;
    plan.kernels[0].clusterSize = clusterSize;
    std::get<Launch>(std::get<Choice>(plan.steps[0]).variants.back().steps[0]).sharedBytes =
        sharedBytes;
    checkFails<InternalError>("runs on every device", [&] { verify(plan); });
  }
}

TEST_CASE("sizes are checked against their constraints") {
  const Interface interface = nestedChoices().interface;
  CHECK_NOTHROW(checkSymbols(interface, {{"M", 100}}));
  checkFails<Error>("M has no value", [&] { checkSymbols(interface, {}); });
  const std::pair<int, const char *> cases[] = {
      {0, "at least 1"}, {102, "at most 100"}, {3, "a multiple of 2"}, {6, "six will not do"}};
  for (const auto &[value, message] : cases)
    checkFails<Error>(message, [&, m = value] { checkSymbols(interface, {{"M", m}}); });
}
