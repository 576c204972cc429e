// The happens-before order among the events of a cluster, as vector clocks. Threads that have
// synchronized with each other share one clock, so a barrier costs little for each thread.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

namespace fusec::emulator {

/// For barriers, a count of phases. For other agents, a reading of the cluster's one counter.
using Time = uint32_t;
constexpr Time never = std::numeric_limits<Time>::max();

/// What has a component in the clocks, and what its time there tells.
enum class AgentKind : uint8_t {
  Nobody,
  Thread,   ///< Its accesses up to then are visible.
  Warp,     ///< All its lanes have run up to then.
  Products, ///< A warpgroup's products that began up to then have finished.
  Stores,   ///< A thread's tensor stores that began up to then have read shared memory.
  Barrier,  ///< That many phases have ended, and the tensor copies that they counted.
  Received, ///< What other blocks stored in that many phases of an mbarrier is visible.
};

/// The default one precedes everything.
struct Event {
  int agent = 0;
  Time time = 0;
};

class VectorClock {
public:
  Time operator[](int agent) const { return size_t(agent) < times.size() ? times[agent] : 0; }
  void raise(Event event);
  void join(const VectorClock &other);
  /// Keeps only what both know.
  void intersect(const VectorClock &other);

private:
  std::vector<Time> times;
};

using SharedClock = std::shared_ptr<const VectorClock>;

/// What has happened before a point in a thread: a shared clock, and what it knows by itself.
struct View {
  SharedClock clock;
  Event thread, warp, products, stores;

  bool sees(Event event) const {
    const auto covers = [event](Event own) {
      return event.agent == own.agent && event.time <= own.time;
    };
    return event.time <= (*clock)[event.agent] || covers(thread) || covers(warp) ||
           covers(products) || covers(stores);
  }
};

/// Gathers what the arrivals at a barrier release.
class Release {
public:
  void add(const View &view, Time now);
  /// Gives all that, with `end`, and starts afresh.
  SharedClock finish(Event end = {});

private:
  VectorClock clock;
  std::vector<SharedClock> joined;
};

/// Hands a barrier's clock to its waiters. Those that shared a clock before still do.
class Acquire {
public:
  Acquire() = default;
  explicit Acquire(SharedClock released) : released(std::move(released)) {}

  void into(View &view);

private:
  SharedClock released;
  std::vector<std::pair<SharedClock, SharedClock>> results;
};

/// The agents of a cluster and its time, and the orders that are weaker or stronger than `sees`.
class Order {
public:
  static constexpr int clusterBarrier = 1;

  Order(int blocks, int threadsPerBlock);
  void reset();

  int addAgent(AgentKind kind);
  AgentKind kindOf(Event event) const { return kinds[event.agent]; }
  /// Threads are numbered through the cluster.
  View firstView(int thread) const;

  Time now() const { return time; }
  /// A time that covers the events so far, and no later one.
  Time tick() { return time++; }
  /// An event of the thread that is later than all its others so far.
  Event advance(const View &view) { return {view.thread.agent, ++time}; }

  void noteClusterArrival(const View &view) { logOf(view).clusterArrivals.push_back(tick()); }
  void noteProxyFence(const View &view) { logOf(view).proxyFences.push_back(advance(view).time); }

  /// Whether a thread's event came before a cluster barrier, even one that released nothing.
  bool precedesClusterBarrier(Event event, const View &view) const;
  /// Whether the event is over, although what it wrote may not be visible. To know that, it is
  /// enough to hear from any thread that has since executed an instruction together with its own.
  bool hasRun(Event event, const View &view) const;
  /// Whether the thread that wrote has since made a proxy fence that `view` sees.
  bool isFenced(Event write, const View &view) const;

private:
  static constexpr int firstThread = 2;

  struct Log {
    int warp = 0, products = 0;
    std::vector<Time> clusterArrivals, proxyFences;
  };
  Log &logOf(const View &view) { return logs[view.thread.agent - firstThread]; }

  std::vector<AgentKind> kinds;
  size_t fixedAgents = 0;
  std::vector<Log> logs;
  SharedClock blank = std::make_shared<VectorClock>();
  Time time = 1;
};

} // namespace fusec::emulator
