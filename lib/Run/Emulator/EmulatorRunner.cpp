// A runner whose device is the emulator.
#include "fusec/Run/Runner.h"

#include <algorithm>

namespace fusec {
namespace {

class EmulatorRunner final : public Runner {
public:
  EmulatorRunner(Module given, const EmulatorOptions &options)
      : Runner(std::move(given)), device(module, options) {
    open(EmulatedDevice::functions(), &device, "", "");
  }

  ~EmulatorRunner() override {
    releaseMemory();
    close();
  }

private:
  uint64_t allocate(size_t size) override {
    const uint64_t address = EmulatedDevice::allocate(size);
    if (address == 0)
      fail({}, "cannot allocate {} bytes for the emulator", size);
    return allocations.emplace_back(address);
  }

  void releaseMemory() override {
    std::ranges::for_each(allocations, EmulatedDevice::release);
    allocations.clear();
  }

  [[noreturn]] void throwDeviceFailure(int) const override {
    if (device.failure)
      std::rethrow_exception(device.failure);
    throw std::bad_alloc();
  }

  EmulatedDevice device;
  std::vector<uint64_t> allocations;
};

} // namespace

std::unique_ptr<Runner> makeEmulator(Module module, const EmulatorOptions &options) {
  return std::make_unique<EmulatorRunner>(std::move(module), options);
}

} // namespace fusec
