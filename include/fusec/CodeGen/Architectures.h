// The GPU architectures that fusec compiles for, and the CUDA releases that know them.
#pragma once

#include "fusec/Kernel/Target.h"

#include <compare>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace fusec {

struct CudaRelease {
  int major = 0;
  int minor = 0;

  auto operator<=>(const CudaRelease &) const = default;
};

constexpr CudaRelease oldestCuda{12, 1};

struct Architecture {
  int sm = 0;
  int ptxVersion = 0; ///< The oldest that has it: 78 is PTX ISA 7.8.
  CudaRelease firstRelease = oldestCuda;
  std::optional<CudaRelease> droppedIn = {};

  bool isKnownTo(CudaRelease release) const {
    return release >= firstRelease && (!droppedIn || release < *droppedIn);
  }
};

/// In ascending order.
std::span<const Architecture> architectures();
const Architecture &architectureOf(Target target);

/// Reads `sm_90` and the other spellings of nvcc and CMake: `90`, `compute_90`, `90-real`,
/// `90-virtual`, `90a` and `100f`. An architecture that is not in the table is an `Error`.
Target parseArch(std::string_view name);

/// The newest target whose code runs on a GPU of compute capability `sm`, and that `release` knows
/// if there is one. Nothing if the GPU is too old.
std::optional<Target> nearestTarget(int sm, std::optional<CudaRelease> release = {});

/// The compute capability of each GPU that the driver shows, such as 90. Without a driver, none.
std::vector<int> installedGpus();

} // namespace fusec
