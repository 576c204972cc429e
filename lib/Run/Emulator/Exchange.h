// What the last thread to reach a meeting does for all of them.
#pragma once

#include <span>

namespace fusec::emulator {

class Thread;

/// Refers to a callable and owns nothing, since a fault abandons the stacks of waiting threads.
class Exchange {
public:
  Exchange() = default;
  template <class Callable>
  Exchange(const Callable &callable) // NOLINT(google-explicit-constructor)
      : callable(&callable), call([](const void *erased, std::span<Thread> threads) {
          (*static_cast<const Callable *>(erased))(threads);
        }) {}

  /// Does nothing if there is no callable.
  void operator()(std::span<Thread> threads) const {
    if (call)
      call(callable, threads);
  }

private:
  const void *callable = nullptr;
  void (*call)(const void *, std::span<Thread>) = nullptr;
};

} // namespace fusec::emulator
