// An mbarrier in the emulator.
#include "Mbarrier.h"

#include "Fault.h"

#include <fmt/core.h>

namespace fusec::emulator {
namespace {

constexpr int64_t mostBytes = (1 << 20) - 1;

} // namespace

Mbarrier::Mbarrier(Order &order, const View &creator, int offset, int arrivals)
    : order(order), offset(offset), arrivals(arrivals), phases(order.addAgent(AgentKind::Barrier)),
      received(order.addAgent(AgentKind::Received)), creation{creator.thread.agent, order.now()} {}

std::string Mbarrier::name(Time number) const {
  return fmt::format("phase {} of the mbarrier at offset {}", number, offset);
}

void Mbarrier::noteFence(Event event) {
  if (!fence && event.agent == creation.agent)
    fence = event;
}

void Mbarrier::reportUninitialized(int offset) {
  throw Fault{fmt::format("the mbarrier at offset {} may be uninitialized: no InitMbarrier "
                          "precedes this, with an MbarrierFence and a barrier after it",
                          offset)};
}

void Mbarrier::checkInitialized(const View &user, bool needsFence) const {
  if (!needsFence && user.sees(creation))
    return;
  if (!fence || !(user.sees(*fence) || order.precedesClusterBarrier(*fence, user)))
    reportUninitialized(offset);
}

void Mbarrier::checkPhaseIsKnown(const View &signaller) const {
  if (!signaller.sees({phases, phase}))
    throw Fault{fmt::format("this may count for {} or for the next: that phase gets more arrivals "
                            "or more bytes than it expects, or a wait before this is missing or "
                            "has the wrong parity",
                            name(phase - 1))};
}

bool Mbarrier::arrive(const View &view, int expectedBytes) {
  if (++counts.arrivals > arrivals)
    throw Fault{fmt::format("{} gets more arrivals than its {} while it has {} of {} bytes: it "
                            "expects more bytes than are sent, or a wait before this is missing "
                            "or has the wrong parity",
                            name(phase), arrivals, counts.bytes, counts.expectedBytes)};
  counts.expectedBytes += expectedBytes;
  if (counts.expectedBytes > mostBytes)
    throw Fault{fmt::format("{} cannot count {} bytes", name(phase), counts.expectedBytes)};
  return signal(view);
}

bool Mbarrier::countBytes(const View &view, int bytes) {
  counts.bytes += bytes;
  return signal(view);
}

bool Mbarrier::signal(const View &view) {
  release.add(view, order.tick());
  if (counts.arrivals < arrivals || counts.bytes < counts.expectedBytes)
    return false;
  if (counts.bytes > counts.expectedBytes)
    throw Fault{fmt::format("{} gets more bytes than it expects: {} and not {}", name(phase),
                            counts.bytes, counts.expectedBytes)};
  const View end{release.finish(copiesLanded())};
  for (Event wait : waits)
    if (!order.hasRun(wait, end))
      throw Fault{fmt::format("this ends {}, which may come before a thread's wait for the phase "
                              "before it: that wait has the wrong parity, or can be lapped",
                              name(phase))};
  auto withStores = std::make_shared<VectorClock>(*end.clock);
  withStores->raise(storesLanded());
  inBlock = Acquire(end.clock);
  inCluster = Acquire(std::move(withStores));
  waits.clear();
  counts = {};
  ++phase;
  return true;
}

bool Mbarrier::tryWait(View &view, int parity, bool acquiresCluster) {
  if (parity != 0 && parity != 1)
    throw Fault{fmt::format("the parity is {}", parity)};
  // The thread could run before any phase that it does not know to have ended, so the wait is for
  // the first phase from there on that lets it pass.
  const Time known = (*view.clock)[phases];
  const Time passesIn = known % 2 == Time(parity) ? known + 1 : known;
  if (phase < passesIn)
    return false;
  if (phase > passesIn)
    throw Fault{fmt::format("this may pass in {}, or come after that has ended: the wait has the "
                            "wrong parity, or can be lapped",
                            name(passesIn))};
  if (!view.sees({acquiresCluster ? received : phases, phase}))
    (acquiresCluster ? inCluster : inBlock).into(view);
  waits.push_back({view.thread.agent, order.now()});
  return true;
}

std::string Mbarrier::describeDeadlock() const {
  return fmt::format("{} has {} of {} arrivals and {} of {} bytes: {}", name(phase),
                     counts.arrivals, arrivals, counts.bytes, counts.expectedBytes,
                     counts.arrivals == arrivals
                         ? "it expects more bytes than are sent"
                         : "an arrival is missing, or the wait has the wrong parity");
}

} // namespace fusec::emulator
