// Every instruction assembles for every generation of GPU, and takes the form that speed needs.
#include "Catch.h"
#include "HopperCases.h"
#include "KernelCases.h"
#include "fusec/CodeGen/Assembler.h"
#include "fusec/CodeGen/GpuModule.h"

using namespace fusec;
using namespace fusec::test;

namespace {

std::string toPtx(std::span<const Kernel> kernels, Target target = {},
                  const Toolkit &toolkit = Toolkit()) {
  GpuModule module(kernels, target);
  module.optimize(toolkit);
  return module.emitPtx();
}

int occurrences(const std::string &text, std::string_view part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1))
    ++count;
  return count;
}

template <typename Failure = Error> std::string errorOf(const std::function<void()> &action) {
  try {
    action();
  } catch (const Failure &error) {
    return error.what();
  }
  return "no error";
}

std::vector<Kernel> everyInstruction(Target target) {
  std::vector<Kernel> kernels;
  const auto add = [&](const Plan &plan) {
    kernels.push_back(plan.kernels[0]);
    kernels.back().name += std::to_string(kernels.size());
  };
  for (DType type : realTypes) {
    add(everyOp(type, 32));
    add(everyCast(type, 128, 4));
    add(everyShuffle(type));
    for (int width : {1, 2, byteSize(type) == 1 ? 4 : 16 / byteSize(type)})
      add(everyAtomic(type, width));
  }
  add(everyOp(DType::F32, 32, Accuracy::Relaxed));
  add(everyOp(DType::F32, 32, Accuracy::Fast));
  add(loopAndBarrier(60));
  for (int width = 1; width <= 4 && target.hasAsyncCopy(); width *= 2)
    add(copyThroughShared(width));
  if (target.hasClusters()) {
    add(passAroundCluster(16));
    add(groupsAndBarriers());
  }
  for (const MmaType &type : mmaTypes)
    if (type.firstSm != 0 && target.sm >= type.firstSm)
      add(oneFragmentProduct(type.factor, target));
  return kernels;
}

/// out = x * x + x on two masked vectors of bf16.
Plan maskedVectors() {
  TestKernel k(128);
  k.kernel.minBlocksPerSm = 4;
  const Reg in = k.input(DType::BF16, 2048), out = k.output(DType::BF16, 2048);
  const Reg i = k.op(ScalarOp::Shl, {k.thread(), k.i32(3)});
  const Reg mask = k.op(ScalarOp::Lt, {i, k.param({"n", DType::I32}, {1000})});
  std::vector<Reg> vectors[2];
  for (int v = 0; v < 2; ++v)
    vectors[v] = k.load(k.global(DType::BF16, in, i, 1024L * v), 8, mask);
  for (int v = 0; v < 2; ++v) {
    for (Reg &value : vectors[v]) {
      const Reg x = k.cast(ScalarOp::Convert, value, DType::F32);
      value = k.cast(ScalarOp::Narrow, k.op(ScalarOp::Add, {k.op(ScalarOp::Mul, {x, x}), x}),
                     DType::BF16);
    }
    k.store(k.global(DType::BF16, out, i, 1024L * v), vectors[v], mask);
  }
  return k.finish();
}

} // namespace

TEST_CASE("every instruction assembles") {
  const Target target = parseArch(GENERATE("sm_75", "sm_80", "sm_90", "sm_100", "sm_120"));
  const std::vector<Kernel> kernels = everyInstruction(target);
  const Cubin cubin = assemble(toPtx(kernels, target), target, Toolkit());
  CHECK(cubin.resources.size() == kernels.size());
  CHECK(std::ranges::all_of(kernels, [&](const Kernel &kernel) {
    return cubin.resources.at(kernel.name).registers > 0;
  }));
}

TEST_CASE("PTX declares the oldest version that it needs") {
  const auto versionOf = [](const Plan &plan, int sm) {
    const std::string ptx = toPtx(plan.kernels, {sm});
    CHECK(assemble(ptx, {sm}, Toolkit()).resources.size() == 1);
    return ptx.substr(ptx.find(".version ") + 9, 3);
  };
  const auto withParameters = [](int count) {
    TestKernel k;
    k.param({"table", DType::I64, count}, std::vector<LaunchArgument>(count, {0}), k.i32(0));
    return k.finish();
  };
  // Alone, so that none leans on the version that another needs.
  for (const int sm : {75, 89, 90})
    for (const DType type : {DType::F8E4M3, DType::F16, DType::BF16, DType::F32, DType::I16}) {
      CHECK(versionOf(everyCast(type, 128, 4), sm) == (sm == 89 ? "8.1" : "7.8"));
      const bool isVector = sm == 90 && isFloat(type) && byteSize(type) > 1;
      CHECK(versionOf(everyAtomic(type, 4), sm) ==
            (isVector || (sm == 89 && type == DType::F8E4M3) ? "8.1" : "7.8"));
    }
  CHECK(versionOf(maskedVectors(), 120) == "8.7");
  CHECK(versionOf(passAroundCluster(16), 90) == "8.0");
  CHECK(versionOf(groupsAndBarriers(), 90) == "8.0");
  CHECK(versionOf(oneWarpgroupProduct(DType::I8, DType::I8, 8), 90) == "8.0");
  CHECK(versionOf(oneWarpgroupProduct(DType::I8, DType::U8, 8), 90) == "8.4");
  CHECK(versionOf(withParameters(512), 80) == "7.8");
  CHECK(versionOf(withParameters(513), 80) == "8.1");
}

TEST_CASE("masked vectors are single predicated instructions, and nothing is contracted") {
  const std::string ptx = toPtx(maskedVectors().kernels, {}, Toolkit("/no/toolkit/is/needed"));
  INFO(ptx);
  CHECK(occurrences(ptx, " ld.global.v4.b32 ") == 2);
  CHECK(occurrences(ptx, " st.global.v4.b32 ") == 2);
  CHECK(occurrences(ptx, "+2048]") == 2);
  CHECK(occurrences(ptx, "cvt.rn.bf16x2.f32") == 8);
  CHECK(occurrences(ptx, "mul.rn.f32") == 16);
  CHECK(occurrences(ptx, "add.rn.f32") == 16);
  CHECK(occurrences(ptx, "bra") == 0);
  CHECK(occurrences(ptx, "selp") == 0);
  CHECK(occurrences(ptx, ".reqntid 128") == 1);
  CHECK(occurrences(ptx, ".minnctapersm 4") == 1);
}

TEST_CASE("a cluster's size is compiled in") {
  CHECK(occurrences(toPtx(passAroundCluster(4).kernels), ".reqnctapercluster 4") == 1);
}

TEST_CASE("a pipeline of tensor copies and wgmma keeps its sums in registers") {
  const std::string ptx = toPtx(Pipeline().finish().kernels);
  INFO(ptx);
  const KernelResources used = assemble(ptx, {}, Toolkit()).resources.at("test");
  CHECK(used.registers == 168); // What the launch must grant for 40 + 232 + 232.
  CHECK(used.stackBytes == 0);
  CHECK(occurrences(ptx, ".target sm_90a\n") == 1);
  CHECK(occurrences(ptx, "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 ") == 4);
  CHECK(occurrences(ptx, ".multicast::cluster ") == 1);
  CHECK(occurrences(ptx, "mbarrier.arrive.shared::cluster.b64 ") == 1);
  CHECK(occurrences(ptx, ".acquire.cluster") == 0);
  CHECK(occurrences(ptx, ".param .align 64 .b8 ") == 3);
  CHECK(occurrences(ptx, ".shared .align 1024 ") == 1);
  // All eight descriptors add a constant to one address field.
  CHECK(occurrences(ptx, ", 4, 14;") == 1);
}

TEST_CASE("a failed check or a long function in an epilogue does not serialize wgmma") {
  bool isFirst = true;
  const bool traps = GENERATE(false, true);
  const Pipeline pipeline([&](TestKernel &k, Reg sum) {
    if (!std::exchange(isFirst, false))
      return sum;
    if (traps)
      k.when(k.op(ScalarOp::Ne, {sum, sum}), [&] { k.add(instr::Trap{"not a number"}); });
    const Reg wide = k.cast(ScalarOp::Convert, sum, DType::F64);
    return traps ? sum : k.cast(ScalarOp::Convert, k.op(ScalarOp::Sin, {wide}), DType::F32);
  });
  CHECK_NOTHROW(assemble(toPtx(pipeline.finish().kernels), {}, Toolkit()));
}

TEST_CASE("wgmma assembles for every type") {
  std::vector<Kernel> kernels;
  const auto add = [&](DType left, DType right, int columns, bool isKMajor = true) {
    kernels.push_back(oneWarpgroupProduct(left, right, columns, isKMajor).kernels[0]);
    kernels.back().name += std::to_string(kernels.size());
  };
  for (const MmaType &type : mmaTypes)
    add(type.factor, type.factor, 24);
  add(DType::F8E4M3, DType::F8E5M2, 8);
  add(DType::U8, DType::I8, 256);
  add(DType::F16, DType::F16, 128, false);
  const std::string ptx = toPtx(kernels);
  CHECK(assemble(ptx, {}, Toolkit()).resources.size() == kernels.size());
  CHECK(occurrences(ptx, ".m64n24k8.f32.tf32.tf32 ") == 1);
  CHECK(occurrences(ptx, ", 1, 1, 0, 1;") == 1);
}

TEST_CASE("ptxas's notes on slow warpgroup instructions are internal errors") {
  std::string ptx = toPtx(Pipeline().finish().kernels);
  for (const std::string_view bound : {".reqntid 384", ".minnctapersm 1"})
    ptx.erase(ptx.find(bound), bound.size());
  CHECK(occurrences(errorOf<InternalError>([&] { assemble(ptx, {}, Toolkit()); }),
                    "'setmaxnreg' ignored") == 1);
}

TEST_CASE("later GPUs get PTX without the kernels that need sm_90a") {
  std::vector kernels{Pipeline().finish().kernels[0], groupsAndBarriers().kernels[0],
                      oneWarpgroupProduct(DType::I8, DType::U8, 8).kernels[0]};
  kernels[1].name = "test_portable";
  kernels[2].name = "last";
  GpuModule module(kernels, {}, GENERATE(std::optional<SourceLines>(), SourceLines{"graph.fuse"}));
  module.optimize(Toolkit());
  const std::string ptx = module.emitPtx(), &portable = module.portablePtx();
  const Cubin cubin = assemble(ptx, {}, Toolkit());
  CHECK(cubin.resources.size() == 3);
  CHECK(occurrences(portable, ".version 8.0\n.target sm_90\n") == 1);
  const Cubin later = assemble(portable, {120}, Toolkit());
  CHECK((later.resources.size() == 1 && later.resources.contains("test_portable")));
  const FatbinImage images[] = {{{}, cubin.bytes, ptx}, {.ptx = portable}};
  CHECK(makeFatbin(images, Toolkit()).size() > makeFatbin({images, 1}, Toolkit()).size());

  GpuModule plain({&kernels[1], 1}, {});
  plain.optimize(Toolkit());
  CHECK(occurrences(plain.emitPtx(), ".target sm_90\n") == 1);
  CHECK(plain.portablePtx().empty());
}

TEST_CASE("the largest array parameter is indexed without a copy") {
  TestKernel k;
  const Reg value =
      k.param({"table", DType::I64, 4000}, std::vector<LaunchArgument>(4000, 1), k.thread());
  k.store(k.global(DType::I64, k.output(DType::I64, 1)), {value});
  const Cubin cubin = assemble(toPtx(k.finish().kernels), {}, Toolkit());
  CHECK(cubin.resources.at("test").stackBytes == 0);
}

TEST_CASE("spills are reported") {
  TestKernel k(1024);
  const Reg data = k.input(DType::F32, 128, true);
  std::vector<Reg> values;
  for (int i = 0; i < 128; ++i)
    values.push_back(k.load(k.global(DType::F32, data, k.thread(), i))[0]);
  k.sync(instr::Sync::Kind::Block);
  for (int i = 0; i < 128; ++i)
    k.store(k.global(DType::F32, data, k.thread(), i), {values[127 - i]});
  const KernelResources used =
      assemble(toPtx(k.finish().kernels), {}, Toolkit()).resources.at("test");
  CHECK(used.registers == 64);
  CHECK(used.spillStoreBytes >= 256);
  CHECK(used.spillLoadBytes >= 256);
  CHECK(used.stackBytes >= 256);
}

TEST_CASE("the same kernels give the same bytes") {
  const auto build = [] {
    const std::string ptx = toPtx(loopAndBarrier(60).kernels);
    const Cubin cubin = assemble(ptx, {}, Toolkit(), {.lineInfo = true});
    const FatbinImage image{{}, cubin.bytes, ptx};
    return std::pair(cubin.bytes, makeFatbin({&image, 1}, Toolkit()));
  };
  CHECK((build() == build()));
}

TEST_CASE("many kernels, which threads share, make one module") {
  std::vector kernels(10, everyOp(DType::F64, 32).kernels[0]);
  kernels[0] = kernels[8] = loopAndBarrier(60).kernels[0];
  for (size_t i = 0; i < kernels.size(); ++i)
    kernels[i].name += std::to_string(i);
  GpuModule module(kernels, {});
  module.optimize(Toolkit());
  const std::string ir = module.toString(), ptx = module.emitPtx();
  CHECK(occurrences(ir, "target triple") == 1);
  CHECK(occurrences(ir, "define ptx_kernel") == 10);
  CHECK(assemble(ptx, {}, Toolkit()).resources.size() == 10);
  CHECK(occurrences(ptx, ".extern .shared") == 1);
  CHECK(ptx == toPtx(kernels));
}

TEST_CASE("a plan without kernels assembles") {
  CHECK(assemble(toPtx({}), {}, Toolkit()).bytes.starts_with("\177ELF"));
}

TEST_CASE("a bad architecture, toolkit or ptxas flag is an error that helps") {
  CHECK(occurrences(errorOf([] { parseArch("sm_70"); }), "'sm_70'; fusec compiles for sm_75, ") ==
        1);
  CHECK(occurrences(errorOf([] { Toolkit("/nowhere").ptxas(); }),
                    "cannot find bin/ptxas in /nowhere; install") == 1);
  CHECK(occurrences(errorOf([] { assemble(toPtx({}), {}, Toolkit(), {false, {"--bogus"}}); }),
                    "Unknown option") == 1);
}
