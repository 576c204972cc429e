// The happens-before order among the events of a cluster.
#include "Clocks.h"

#include "fusec/Kernel/Mma.h"

#include <utility>

namespace fusec::emulator {

void VectorClock::raise(Event event) {
  if (size_t(event.agent) >= times.size())
    times.resize(event.agent + 1);
  times[event.agent] = std::max(times[event.agent], event.time);
}

void VectorClock::join(const VectorClock &other) {
  const size_t count = other.times.size();
  times.resize(std::max(times.size(), count));
  Time *own = times.data();
  const Time *others = other.times.data();
  for (size_t i = 0; i < count; ++i)
    own[i] = own[i] < others[i] ? others[i] : own[i];
}

void VectorClock::intersect(const VectorClock &other) {
  times.resize(std::min(times.size(), other.times.size()));
  for (size_t i = 0; i < times.size(); ++i)
    times[i] = std::min(times[i], other.times[i]);
}

void Release::add(const View &view, Time now) {
  if (std::find(joined.rbegin(), joined.rend(), view.clock) == joined.rend()) {
    joined.push_back(view.clock);
    clock.join(*view.clock);
  }
  for (Event event : {view.products, view.warp, view.stores, Event{view.thread.agent, now}})
    if (event.time != 0)
      clock.raise(event);
}

SharedClock Release::finish(Event end) {
  clock.raise(end);
  joined.clear();
  return std::make_shared<VectorClock>(std::exchange(clock, {}));
}

void Acquire::into(View &view) {
  for (const auto &[before, after] : results) {
    if (before == view.clock) {
      view.clock = after;
      return;
    }
  }
  auto result = std::make_shared<VectorClock>(*released);
  result->join(*view.clock);
  results.emplace_back(view.clock, result);
  view.clock = std::move(result);
}

Order::Order(int blocks, int threadsPerBlock)
    : kinds{AgentKind::Nobody, AgentKind::Barrier}, logs(size_t(blocks) * threadsPerBlock) {
  kinds.resize(firstThread + logs.size(), AgentKind::Thread);
  Log log;
  for (size_t thread = 0; thread < logs.size(); ++thread) {
    if (thread % warpSize == 0)
      log.warp = addAgent(AgentKind::Warp);
    if (thread % threadsPerBlock % warpgroupSize == 0)
      log.products = addAgent(AgentKind::Products);
    logs[thread] = log;
  }
  fixedAgents = kinds.size();
}

void Order::reset() {
  kinds.resize(fixedAgents);
  for (Log &log : logs) {
    log.clusterArrivals.clear();
    log.proxyFences.clear();
  }
  time = 1;
}

int Order::addAgent(AgentKind kind) {
  kinds.push_back(kind);
  return static_cast<int>(kinds.size() - 1);
}

View Order::firstView(int thread) const {
  return {blank, {firstThread + thread, never - 1}, {logs[thread].warp}, {logs[thread].products}};
}

bool Order::precedesClusterBarrier(Event event, const View &view) const {
  const Time barriers = (*view.clock)[clusterBarrier];
  if (barriers == 0 || kindOf(event) != AgentKind::Thread)
    return false;
  // A thread that did not arrive had ended.
  const std::vector<Time> &arrivals = logs[event.agent - firstThread].clusterArrivals;
  return barriers > arrivals.size() || event.time <= arrivals[barriers - 1];
}

bool Order::hasRun(Event event, const View &view) const {
  if (view.sees(event))
    return true;
  if (kindOf(event) != AgentKind::Thread)
    return false;
  const Log &log = logs[event.agent - firstThread];
  return view.sees({log.warp, event.time}) || view.sees({log.products, event.time}) ||
         precedesClusterBarrier(event, view);
}

bool Order::isFenced(Event write, const View &view) const {
  const std::vector<Time> &fences = logs[write.agent - firstThread].proxyFences;
  const auto next = std::ranges::upper_bound(fences, write.time);
  return next != fences.end() && view.sees({write.agent, *next});
}

} // namespace fusec::emulator
