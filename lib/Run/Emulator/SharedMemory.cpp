// One block's shared memory in the emulator.
#include "SharedMemory.h"

#include "Fault.h"
#include "fusec/Run/Runner.h"

#include <bit>
#include <cstring>
#include <utility>

namespace fusec::emulator {
namespace {

constexpr Event mbarrierMark{0, never};

[[noreturn]] void reportRace(int64_t address, std::string_view cause) {
  throw Fault{fmt::format("race on shared memory at offset {}: {}", address, cause)};
}

const char *describeUnseenWrite(AgentKind writer, Time time) {
  switch (writer) {
  case AgentKind::Nobody: return "an mbarrier lies there";
  case AgentKind::Barrier:
    return "a tensor copy may still write there: the wait for its mbarrier is missing or has the "
           "wrong parity";
  case AgentKind::Received:
    return "another block's store may not have landed: the wait for its mbarrier is missing, has "
           "the wrong parity or does not acquire the cluster";
  default:
    return time == never ? "an asynchronous copy may still write there: its wait is missing or "
                           "leaves too many groups"
                         : "no barrier separates this from another thread's write";
  }
}

const char *describeUnseenRead(AgentKind reader) {
  switch (reader) {
  case AgentKind::Products:
    return "a warpgroup product may still read there: its WarpgroupWait does not precede this";
  case AgentKind::Stores:
    return "a tensor store may still read there: its StoreGroups does not precede this";
  default: return "no barrier separates this from another thread's read";
  }
}

} // namespace

SharedMemory::SharedMemory(const Order &order, int size, int grain)
    : order(order), bytes(size), histories((size + grain - 1) / grain),
      grainBits(std::countr_zero(unsigned(grain))) {}

void SharedMemory::reset() {
  std::ranges::fill(bytes, poisonByte);
  std::ranges::fill(histories, History{});
  earlierReads.clear();
  firstFree = -1;
}

std::span<SharedMemory::History> SharedMemory::historyOf(int64_t address, int size) {
  if (address < 0 || address > std::ssize(bytes) - size)
    throw Fault{fmt::format("{} bytes at offset {} are out of bounds: shared memory has {} bytes",
                            size, address, bytes.size())};
  if ((address & (size - 1)) != 0)
    throw Fault{
        fmt::format("{} bytes at offset {} of shared memory are misaligned", size, address)};
  return {histories.data() + (address >> grainBits), size_t((size - 1) >> grainBits) + 1};
}

void SharedMemory::push(Read &list, Event event) {
  if (list.event.time == 0) {
    list.event = event;
  } else if (firstFree < 0) {
    earlierReads.push_back(list);
    list = {event, static_cast<int>(earlierReads.size() - 1)};
  } else {
    const int place = firstFree;
    firstFree = std::exchange(earlierReads[place], list).earlier;
    list = {event, place};
  }
}

void SharedMemory::pop(Read &list) {
  const int place = list.earlier;
  if (place < 0) {
    list = {};
  } else {
    list = std::exchange(earlierReads[place], {{}, firstFree});
    firstFree = place;
  }
}

void SharedMemory::checkAfterWrite(Event write, int64_t address, const Accessor &by) const {
  if (!by.view.sees(write))
    reportRace(address, describeUnseenWrite(order.kindOf(write), write.time));
  if (by.kind == Accessor::Kind::AsyncProxy && order.kindOf(write) == AgentKind::Thread &&
      !order.isFenced(write, by.view))
    reportRace(address, "the thread that wrote there makes no ProxyFence between its write and "
                        "the barrier before this");
}

void SharedMemory::checkAndDropReads(History &history, int64_t address, const Accessor &by) {
  const bool isCounted = by.kind == Accessor::Kind::Sent || by.kind == Accessor::Kind::AsyncProxy;
  for (; history.read.event.time != 0; pop(history.read)) {
    const Event read = history.read.event;
    if (isCounted ? order.hasRun(read, by.view)
                  : by.view.sees(read) || order.precedesClusterBarrier(read, by.view))
      continue;
    if (isCounted && history.write.time == 0)
      reportRace(address, "it is read before this fills it: the reader's wait for the mbarrier is "
                          "missing or has the wrong parity");
    reportRace(address,
               fmt::format("{}{}", describeUnseenRead(order.kindOf(read)),
                           isCounted ? ". The stage is released too early, or a wait for an "
                                       "mbarrier is missing or has the wrong parity"
                                     : ""));
  }
}

void SharedMemory::read(int64_t address, int size, const Accessor &by, void *to) {
  for (History &history : historyOf(address, size)) {
    checkAfterWrite(history.write, address, by);
    Read &reads = history.read;
    while (reads.event.time != 0 &&
           (reads.event.agent == by.end.agent || by.view.sees(reads.event)))
      pop(reads);
    push(reads, by.end);
  }
  std::memcpy(to, bytes.data() + address, size);
}

void SharedMemory::write(int64_t address, int size, const Accessor &by, const void *from) {
  for (History &history : historyOf(address, size)) {
    checkAndDropReads(history, address, by);
    const auto isHarmless = [&] {
      if (by.kind == Accessor::Kind::Landing && history.write.time == never)
        return true;
      return by.kind != Accessor::Kind::AsyncProxy &&
             order.kindOf(history.write) == order.kindOf(by.end) &&
             std::memcmp(bytes.data() + address, from, size) == 0;
    };
    if (!isHarmless())
      checkAfterWrite(history.write, address, by);
    history.write = by.end;
  }
  std::memcpy(bytes.data() + address, from, size);
}

void SharedMemory::reserveMbarrier(int64_t address, const View &view) {
  const Accessor by{view, mbarrierMark};
  for (History &history : historyOf(address, instr::mbarrierBytes)) {
    checkAndDropReads(history, address, by);
    // Two mbarriers may share a grain.
    if (history.write.agent != mbarrierMark.agent)
      checkAfterWrite(history.write, address, by);
    history.write = mbarrierMark;
  }
}

} // namespace fusec::emulator
