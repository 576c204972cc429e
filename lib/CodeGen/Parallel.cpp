// Each thread takes the next task that none has taken.
#include "Parallel.h"

#include <llvm/Support/Threading.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

namespace fusec::codegen {

void forEachInParallel(size_t count, const std::function<void(size_t)> &task) {
  std::vector<std::exception_ptr> failures(count);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t number = next++; number < count; number = next++) {
      try {
        task(number);
      } catch (...) {
        failures[number] = std::current_exception();
      }
    }
  };
  const size_t cores = llvm::hardware_concurrency().compute_thread_count();
  std::vector<std::future<void>> helpers;
  // With both policies, a helper for which no thread can be started is only put off.
  while (helpers.size() + 1 < std::min(count, cores))
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  work();
  for (const std::future<void> &helper : helpers)
    helper.wait();
  for (const std::exception_ptr &failure : failures)
    if (failure)
      std::rethrow_exception(failure);
}

} // namespace fusec::codegen
