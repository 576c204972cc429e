// The device of a stub that was compiled with --for-emulator.
#include "fusec/Driver/Recipe.h"
#include "fusec/Host/Tables.h"
#include "fusec/Run/EmulatedDevice.h"

#include <algorithm>
#include <cstdio>

namespace fusec {
namespace {

/// What the runtime's module keeps as its `code`.
struct Emulation {
  explicit Emulation(const RtImage &image)
      : module(followRecipe(static_cast<const char *>(image.ptx), RT_TABLES(image.words)->sm)),
        device(module, {}) {
    const std::vector<int32_t> words = host::encodeTables(host::Abi(module)).words;
    if (std::mismatch(words.begin(), words.end(), image.words).first != words.end())
      fail({},
           "the stub is from another build of fusec, or a file that its graph reads has changed");
  }

  Module module;
  EmulatedDevice device;
};

void report(const std::exception_ptr &failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception &error) {
    std::fprintf(stderr, "fusec-emulator: %s\n", error.what());
  }
}

int reported(RtCall *call, int status) {
  if (status != RtSuccess)
    report(static_cast<EmulatedDevice *>(call->module->context)->failure);
  return status;
}

RtDevice makeDevice() {
  RtDevice device = EmulatedDevice::functions();
  device.open = [](RtModule *module, const RtImage *images, int count) -> int {
    try {
      auto *emulation = new Emulation(images[count - 1]);
      module->code = emulation;
      module->context = &emulation->device;
    } catch (const std::exception &) {
      report(std::current_exception());
      return RtErrorDevice;
    }
    return EmulatedDevice::functions().open(module, images, count);
  };
  device.close = [](RtModule *module, const uint64_t *allocations, int count) {
    EmulatedDevice::functions().close(module, allocations, count);
    delete static_cast<Emulation *>(module->code);
  };
  device.launch = [](RtCall *call, const RtLaunch *launch, int64_t blocks, int64_t sharedBytes) {
    return reported(call, EmulatedDevice::functions().launch(call, launch, blocks, sharedBytes));
  };
  device.multiply = [](RtCall *call, const RtProduct *product, const RtMatmul *matmul) {
    return reported(call, EmulatedDevice::functions().multiply(call, product, matmul));
  };
  return device;
}

} // namespace
} // namespace fusec

extern "C" const RtDevice *fusecEmulatedDevice() {
  static const RtDevice device = fusec::makeDevice();
  return &device;
}
