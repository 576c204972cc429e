// Finds the oldest version of the PTX ISA that has all that a module uses.
#include "PtxVersion.h"

#include "fusec/CodeGen/Architectures.h"
#include "fusec/Support/Error.h"

#include <algorithm>

namespace fusec::codegen {
namespace {

/// That of CUDA 11.8. An older driver could not launch the kernels, as it lacks cuLaunchKernelEx.
constexpr int oldestVersion = 78;

struct Feature {
  std::string_view spelling;
  int version;
  int onlyOnSm = 0;
};

/// All that fusec or LLVM writes and that is newer than `oldestVersion`. ptxas rejects a module
/// whose version is too old, so a missing row fails the tests that assemble.
constexpr Feature features[] = {
    {"barrier.cluster.arrive.relaxed", 80},
    {"mbarrier", 80},
    {"cp.async.bulk", 80},
    {"elect.sync", 80},
    {"fence.proxy.async", 80},
    {"prefetch.tensormap", 80},
    {".target sm_90a", 80},
    {".relu", 80},
    {".s16x2", 80},
    {".u16x2", 80},
    {"st.async", 81},
    {"red.global.add.v", 81},
    {"red.global.add.noftz.v", 81},
    {".e4m3x2", 81, 89},
    {".e5m2x2", 81, 89},
    {".s32.s8.u8", 84},
    {".s32.u8.s8", 84},
};

bool hasLargeParameters(const Kernel &kernel) { return kernel.parameterBytes() > 4096; }

bool hasUsersPtx(const Kernel &kernel) {
  bool found = false;
  forEachInstr(kernel.body, [&](const Instr &instr) {
    found = found || std::holds_alternative<instr::Assembly>(instr);
  });
  return found;
}

} // namespace

int newestPtxVersion(Target target) { return std::max(architectureOf(target).ptxVersion, 81); }

int ptxVersionFor(std::span<const Kernel> kernels, Target target) {
  if (std::ranges::any_of(kernels, hasLargeParameters) || std::ranges::any_of(kernels, hasUsersPtx))
    return newestPtxVersion(target);
  return std::max(architectureOf(target).ptxVersion, oldestVersion);
}

void declareOldestVersion(std::string &ptx, Target target, int least) {
  int version = least;
  for (const Feature &feature : features)
    if (feature.version > version && (feature.onlyOnSm == 0 || feature.onlyOnSm == target.sm) &&
        ptx.find(feature.spelling) != std::string::npos)
      version = feature.version;
  const size_t start = ptx.find("\n.version ");
  ensure(start != std::string::npos, "PTX declares its version");
  ptx.replace(start, ptx.find('\n', start + 1) - start,
              fmt::format("\n.version {}.{}", version / 10, version % 10));
}

} // namespace fusec::codegen
