// One block's shared memory in the emulator.
#include "SharedMemory.h"

#include "Fault.h"
#include "fusec/Run/Runner.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace fusec::emulator {
namespace {

/// `clusterBarriers` counts those of the thread's waits that order an access of the earlier kind.
bool precedes(const Stamp &earlier, const Clock &clock, uint32_t clusterBarriers) {
  return earlier.thread == Stamp::nobody || earlier.thread == clock.thread ||
         (earlier.block == clock.block && earlier.blockBarriers < clock.blockBarriers) ||
         earlier.clusterArrivals < clusterBarriers;
}

[[noreturn]] void reportRace(const HostAccess &access, const char *earlierKind) {
  throw Fault{fmt::format("race on shared memory at offset {}: no barrier separates this from "
                          "another thread's {}",
                          access.address, earlierKind)};
}

} // namespace

SharedMemory::SharedMemory(int size, int grain)
    : bytes(size), histories(size / grain), grainBits(std::countr_zero(unsigned(grain))) {}

void SharedMemory::reset() {
  std::ranges::fill(bytes, poisonByte);
  std::ranges::fill(histories, History{});
}

std::span<SharedMemory::History> SharedMemory::historyOf(const HostAccess &access) {
  if (access.address < 0 || access.address > std::ssize(bytes) - access.bytes)
    throw Fault{fmt::format("{} bytes at offset {} are out of bounds: shared memory has {} bytes",
                            access.bytes, access.address, bytes.size())};
  if ((access.address & (access.bytes - 1)) != 0)
    throw Fault{fmt::format("{} bytes at offset {} of shared memory are misaligned", access.bytes,
                            access.address)};
  return {histories.data() + (access.address >> grainBits), size_t(access.bytes >> grainBits)};
}

void SharedMemory::read(const HostAccess &access, const Clock &clock, void *to) {
  for (History &history : historyOf(access)) {
    if (!precedes(history.write, clock, clock.acquired))
      reportRace(access, "write");
    Stamp stamp = clock;
    if (!precedes(history.read, clock, clock.clusterWaits)) {
      stamp.thread = Stamp::several;
      stamp.block = history.read.block == clock.block ? clock.block : Stamp::several;
      stamp.clusterArrivals = std::max(history.read.clusterArrivals, clock.clusterArrivals);
    }
    history.read = stamp;
  }
  std::memcpy(to, bytes.data() + access.address, access.bytes);
}

void SharedMemory::write(const HostAccess &access, const Clock &clock, const void *from) {
  for (History &history : historyOf(access)) {
    if (!precedes(history.read, clock, clock.clusterWaits))
      reportRace(access, "read");
    if (!precedes(history.write, clock, clock.acquired) &&
        std::memcmp(bytes.data() + access.address, from, access.bytes) != 0)
      reportRace(access, "write");
    history.write = clock;
  }
  std::memcpy(bytes.data() + access.address, from, access.bytes);
}

} // namespace fusec::emulator
