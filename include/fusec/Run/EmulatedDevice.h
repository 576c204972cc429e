// The emulator as the runtime's device. Its addresses are the host's.
#pragma once

#include "fusec/Kernel/Module.h"
#include "fusec/Runtime/Runtime.h"

#include <exception>

namespace fusec {

struct EmulatorOptions {
  int multiprocessors = 4;
  uint64_t seed = 0; ///< Of the order in which blocks and threads run.
  int sharedBytesPerBlock = std::numeric_limits<int>::max();
  int largestCluster = std::numeric_limits<int>::max();
};

/// Runs kernels on the CPU, and checks their memory accesses and synchronization.
class EmulatedDevice {
public:
  /// The module must outlive it.
  EmulatedDevice(const Module &module, const EmulatorOptions &options);
  ~EmulatedDevice();

  /// For an `RtModule` whose `context` is such a device.
  static const RtDevice &functions();

  /// Memory that is aligned to 256 bytes and holds 0xff, which is NaN in every float. 0 if the host
  /// has too little.
  static uint64_t allocate(size_t bytes);
  static void release(uint64_t address);

  /// Why a launch last failed. Exceptions cannot pass through the runtime.
  std::exception_ptr failure;

private:
  class Machine;
  std::unique_ptr<Machine> machine;
};

} // namespace fusec
