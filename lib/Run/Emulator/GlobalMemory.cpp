// Global memory in the emulator.
#include "GlobalMemory.h"

#include "Fault.h"

#include <fmt/core.h>

namespace fusec::emulator {
namespace {

constexpr uint64_t regionSpacing = uint64_t{1} << 42;
constexpr uint64_t keptAlignment = 256;

} // namespace

uint64_t GlobalMemory::map(std::string name, std::span<std::byte> bytes, bool isWritable) {
  if (bytes.empty())
    return 0;
  const uint64_t address = (regions.size() + 1) * regionSpacing +
                           reinterpret_cast<uintptr_t>(bytes.data()) % keptAlignment;
  regions.push_back({std::move(name), bytes, isWritable, static_cast<int64_t>(address)});
  return address;
}

std::byte *GlobalMemory::locate(const HostAccess &access, bool writes) const {
  const uint64_t nearest = (static_cast<uint64_t>(access.base) + regionSpacing / 2) / regionSpacing;
  if (nearest == 0 || nearest > regions.size())
    throw Fault{fmt::format("the pointer {:#x} belongs to no buffer", uint64_t(access.base))};
  const Region &region = regions[nearest - 1];
  const auto offset = static_cast<int64_t>(uint64_t(access.address) - region.address);
  if (offset < 0 || offset > std::ssize(region.bytes) - access.bytes)
    throw Fault{fmt::format("{} bytes at offset {} are out of bounds: {} has {} bytes",
                            access.bytes, offset, region.name, region.bytes.size())};
  if ((access.address & (access.bytes - 1)) != 0)
    throw Fault{fmt::format("{} bytes at offset {} of {} are misaligned", access.bytes, offset,
                            region.name)};
  if (writes && !region.isWritable)
    throw Fault{fmt::format("{} is read-only", region.name)};
  return region.bytes.data() + offset;
}

} // namespace fusec::emulator
