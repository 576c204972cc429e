// What a caller of the compiled graph gets: the C header, the C stub and the manifest.
#pragma once

#include "fusec/Kernel/Module.h"

namespace fusec {

/// A module and its kernels, for one architecture. The modules of one stub share their interface.
struct DeviceCode {
  const Module *module = nullptr;
  std::string_view cubin;
  std::string_view ptx;         ///< As text, or in a fatbin.
  std::string_view portablePtx; ///< Likewise for later GPUs, if some kernels cannot run there.
};

enum class StubDevice : uint8_t {
  Gpu,
  Emulator, ///< The stub links with the emulator's library, which reads what stands for the PTX.
};

std::string emitHeader(const Module &module);

/// C99 that repeats the header's declarations, so that it compiles on its own. `targets` ascend.
std::string emitStub(std::span<const DeviceCode> targets, StubDevice device = StubDevice::Gpu);

/// JSON that describes the arguments and the kernels. It reads only the modules.
std::string emitManifest(std::span<const DeviceCode> targets);

} // namespace fusec
