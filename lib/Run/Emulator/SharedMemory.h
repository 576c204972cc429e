// One block's shared memory in the emulator. It remembers who last touched each part, and so finds
// a race whatever the order in which the threads happened to run.
#pragma once

#include "fusec/CodeGen/HostJit.h"

#include <cstddef>

namespace fusec::emulator {

/// Who makes an access, and after how many barriers.
struct Stamp {
  static constexpr int16_t nobody = -1, several = -2;

  int16_t thread = nobody; ///< Counted through the cluster.
  int16_t block = nobody;  ///< The rank in the cluster.
  uint32_t blockBarriers = 0;
  uint32_t clusterArrivals = 0;
};

/// A thread's place in the order that barriers impose.
struct Clock : Stamp {
  uint32_t clusterWaits = 0;
  uint32_t acquired = 0; ///< The last of those waits at which the arrivals released their writes.
};

/// Accesses throw a `Fault` if they are misaligned, out of bounds or in a race.
class SharedMemory {
public:
  /// `grain` is the size of the kernel's smallest access.
  SharedMemory(int size, int grain);

  /// Poisons the memory for a new block.
  void reset();
  void read(const HostAccess &access, const Clock &clock, void *to);
  /// Threads that write the same bytes are in no race with each other.
  void write(const HostAccess &access, const Clock &clock, const void *from);

private:
  struct History {
    Stamp write, read;
  };
  std::span<History> historyOf(const HostAccess &access);

  std::vector<std::byte> bytes;
  std::vector<History> histories;
  int grainBits;
};

} // namespace fusec::emulator
