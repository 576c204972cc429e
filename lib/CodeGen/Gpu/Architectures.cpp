// The table of architectures, their spellings, and those of this machine's GPUs.
#include "fusec/CodeGen/Architectures.h"

#include "fusec/Support/Error.h"

#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <dlfcn.h>

namespace fusec {
namespace {

constexpr Architecture table[] = {
    {75, 63},           {80, 70},           {86, 71},
    {87, 74},           {88, 90, {13, 0}},  {89, 78},
    {90, 78},           {100, 86, {12, 8}}, {101, 86, {12, 8}, CudaRelease{13, 0}},
    {103, 88, {12, 9}}, {110, 90, {13, 0}}, {120, 87, {12, 8}},
    {121, 88, {12, 9}},
};

/// Calls a function of the CUDA driver, and tells whether it succeeded.
template <typename... Args> bool callDriver(void *driver, const char *name, Args... args) {
  auto *function = reinterpret_cast<int (*)(Args...)>(dlsym(driver, name));
  return function != nullptr && function(args...) == 0;
}

} // namespace

std::span<const Architecture> architectures() { return table; }

const Architecture &architectureOf(Target target) {
  const Architecture *architecture = std::ranges::find(table, target.sm, &Architecture::sm);
  ensure(architecture != std::end(table), "the target is one that parseArch accepts");
  return *architecture;
}

Target parseArch(std::string_view name) {
  llvm::StringRef number = name;
  if (!number.consume_front("sm_"))
    number.consume_front("compute_");
  // Each target gets both a cubin and PTX.
  if (!number.consume_back("-real"))
    number.consume_back("-virtual");
  // The kernels decide whether a module needs the features of one architecture alone.
  if (!number.consume_back("a"))
    number.consume_back("f");

  std::string known;
  for (const Architecture &architecture : table) {
    if (number == std::to_string(architecture.sm))
      return {architecture.sm};
    known += fmt::format("{}sm_{}", known.empty() ? "" : ", ", architecture.sm);
  }
  fail({}, "unsupported architecture '{}'; fusec compiles for {}", name, known);
}

std::optional<Target> nearestTarget(int sm, std::optional<CudaRelease> release) {
  std::optional<Target> nearest;
  for (const Architecture &architecture : table)
    if (architecture.sm <= sm && (!release || architecture.isKnownTo(*release)))
      nearest = Target{architecture.sm};
  return nearest;
}

std::vector<int> installedGpus() {
  constexpr int majorAttribute = 75, minorAttribute = 76;
  // Never closed: the driver leaves threads running.
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  int count = 0;
  if (!driver || !callDriver(driver, "cuInit", 0U) ||
      !callDriver(driver, "cuDeviceGetCount", &count))
    return {};
  std::vector<int> gpus;
  for (int ordinal = 0; ordinal < count; ++ordinal)
    if (int device = 0, major = 0, minor = 0;
        callDriver(driver, "cuDeviceGet", &device, ordinal) &&
        callDriver(driver, "cuDeviceGetAttribute", &major, majorAttribute, device) &&
        callDriver(driver, "cuDeviceGetAttribute", &minor, minorAttribute, device))
      gpus.push_back(10 * major + minor);
  return gpus;
}

} // namespace fusec
