// What a caller of the compiled graph gets: the C header, the C stub and the manifest.
#pragma once

#include "fusec/Kernel/Plan.h"

namespace fusec {

/// A plan and its kernels, for one architecture. The plans of one stub share their interface.
struct DeviceCode {
  const Plan *plan = nullptr;
  std::string_view cubin;
  std::string_view ptx; ///< As text, or in a fatbin.
};

std::string emitHeader(const Interface &interface);

/// C99 that repeats the header's declarations, so that it compiles on its own. `targets` ascend.
std::string emitStub(std::span<const DeviceCode> targets);

/// JSON that describes the arguments and the kernels. It reads only the plans.
std::string emitManifest(std::span<const DeviceCode> targets);

} // namespace fusec
