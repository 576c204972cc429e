// An mbarrier in the emulator. It makes sure that each arrival, byte and wait meets the same phase
// in every order of the threads, and throws a `Fault` otherwise.
#pragma once

#include "Clocks.h"

#include <optional>
#include <string>

namespace fusec::emulator {

class Thread;

class Mbarrier {
public:
  Mbarrier(Order &order, const View &creator, int offset, int arrivals);

  /// Takes effect if the fence is its creator's first.
  void noteFence(Event fence);
  /// Other blocks and tensor copies need the fence.
  void checkInitialized(const View &user, bool needsFence) const;
  [[noreturn]] static void reportUninitialized(int offset);

  /// The end of the current phase, as the readers of a tensor copy or of a store must see it.
  Event copiesLanded() const { return {phases, phase + 1}; }
  Event storesLanded() const { return {received, phase + 1}; }

  /// Comes before each `arrive` and `countBytes`.
  void checkPhaseIsKnown(const View &signaller) const;
  /// These two say whether the phase has ended.
  bool arrive(const View &view, int expectedBytes);
  bool countBytes(const View &view, int bytes);

  /// Acquires, or gives false if the thread has to wait for the current phase.
  bool tryWait(View &view, int parity, bool acquiresCluster);
  /// Why the current phase does not end.
  std::string describeDeadlock() const;

  std::vector<Thread *> blocked;

private:
  struct Counts {
    int arrivals = 0;
    int64_t expectedBytes = 0, bytes = 0;
  };

  bool signal(const View &view);
  std::string name(Time number) const;

  Order &order;
  int offset, arrivals;
  int phases, received; ///< Agents.
  Event creation;
  std::optional<Event> fence;

  Time phase = 0;
  Counts counts;
  Release release;
  Acquire inBlock, inCluster; ///< Of the previous phase.
  std::vector<Event> waits;   ///< Those that have passed during this phase.
};

} // namespace fusec::emulator
