// A thread's copies, stores or products in flight.
#pragma once

#include "Clocks.h"

namespace fusec::emulator {

/// Operations are named by the times of their starts, and finish group by group.
class Groups {
public:
  Time start(Time time) { return started = time; }
  void commit() { ends.push_back(started); }
  /// Gives the last operation that has finished.
  Time wait(int pending) {
    if (std::ssize(ends) > pending) {
      finished = ends[ends.size() - pending - 1];
      ends.erase(ends.begin(), ends.end() - pending);
    }
    return finished;
  }
  bool isIdle() const { return finished == started; }

private:
  Time started = 0, finished = 0;
  std::vector<Time> ends; ///< The last operation of each group in flight.
};

} // namespace fusec::emulator
