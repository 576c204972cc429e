// Runs tests in the emulator, and on the GPU too if there is one.
#pragma once

#include "Formulas.h"
#include "fusec/Run/Runner.h"

namespace fusec {

inline const std::optional<GpuInfo> &gpu() {
  static const std::optional<GpuInfo> found = findGpu();
  return found;
}

inline std::vector<Device> devices() {
  return gpu() ? std::vector{Device::Emulator, Device::Gpu} : std::vector{Device::Emulator};
}

inline CompileFlags flagsFor(Device device) {
  return {.targets = {device == Device::Gpu ? Target{gpu()->sm} : Target{}}};
}

inline void checkOnEachDevice(const std::vector<Row> &rows) {
  for (Device device : devices()) {
    for (const Row &row : rows) {
      INFO(row.formula << (device == Device::Gpu ? ", on the GPU" : ", emulated"));
      RunOptions options{.device = device, .flags = flagsFor(device), .allVariants = true};
      CHECK(spell(runFormula(options, row.inputs, row.formula).outputs.at("y")) ==
            spell(parseTensor(row.expected)));
    }
  }
}

} // namespace fusec
