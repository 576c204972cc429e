// Global memory in the emulator. Kernels see each buffer at an address of its own, far from all
// others, so that a pointer tells which buffer it was derived from.
#pragma once

#include "fusec/CodeGen/HostJit.h"

#include <cstddef>

namespace fusec::emulator {

class GlobalMemory {
public:
  /// Gives the address at which kernels see `bytes`, with the same alignment; null if it is empty.
  uint64_t map(std::string name, std::span<std::byte> bytes, bool isWritable);
  /// Throws a `Fault` for an access that is misaligned, leaves its buffer or may not write to it.
  std::byte *locate(const HostAccess &access, bool writes) const;

private:
  struct Region {
    std::string name;
    std::span<std::byte> bytes;
    bool isWritable;
    int64_t address;
  };
  std::vector<Region> regions;
};

} // namespace fusec::emulator
