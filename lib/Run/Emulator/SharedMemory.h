// One block's shared memory in the emulator. It remembers who last touched each part, and so finds
// a race whatever the order in which the threads happened to run.
#pragma once

#include "Clocks.h"

#include <cstddef>
#include <span>

namespace fusec::emulator {

/// What a swizzle moves as one.
constexpr int chunkBytes = 16;

/// Where the byte at `address` really lies, among rows of `rowBytes`, or 0 for no swizzle.
constexpr int64_t swizzle(int64_t address, int rowBytes) {
  return rowBytes == 0 ? address : address ^ (address >> 3 & (rowBytes - chunkBytes));
}

/// Who makes an access.
struct Accessor {
  enum class Kind : uint8_t {
    Thread,
    Landing,    ///< The end of an `AsyncCopy`, whose start wrote with the time `never`.
    Sent,       ///< A store that an mbarrier counts.
    AsyncProxy, ///< A tensor copy or a warpgroup product.
  };
  const View &view; ///< What precedes the access.
  Event end;        ///< What others must see to come after it.
  Kind kind = Kind::Thread;
};

/// Accesses throw a `Fault` if they are misaligned, out of bounds or in a race.
class SharedMemory {
public:
  /// `grain` is the size of the kernel's smallest access.
  SharedMemory(const Order &order, int size, int grain);

  /// Poisons the memory for a new block.
  void reset();
  void read(int64_t address, int size, const Accessor &by, void *to);
  /// Threads that write the same bytes are in no race with each other.
  void write(int64_t address, int size, const Accessor &by, const void *from);
  /// From now on, no access may touch these bytes.
  void reserveMbarrier(int64_t address, const View &view);

private:
  /// A list, the latest first.
  struct Read {
    Event event;
    int earlier = -1; ///< Into `earlierReads`.
  };
  struct History {
    Event write;
    Read read; ///< Reads since the write. One that precedes a later read may be dropped.
  };

  std::span<History> historyOf(int64_t address, int size);
  void checkAfterWrite(Event write, int64_t address, const Accessor &by) const;
  void checkAndDropReads(History &history, int64_t address, const Accessor &by);
  void push(Read &list, Event event);
  void pop(Read &list);

  const Order &order;
  std::vector<std::byte> bytes;
  std::vector<History> histories;
  std::vector<Read> earlierReads;
  int firstFree = -1; ///< The head of the free list in `earlierReads`.
  int grainBits;
};

} // namespace fusec::emulator
