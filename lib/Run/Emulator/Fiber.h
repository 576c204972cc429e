// A function with a stack of its own, which can pause.
#pragma once

#include <cstddef>
#include <functional>

#ifndef __x86_64__
#include <ucontext.h>
#endif

namespace fusec::emulator {

class Fiber {
public:
  /// `body` neither returns nor throws. Destroying the fiber abandons it where it paused.
  explicit Fiber(std::function<void()> body);
  Fiber(const Fiber &) = delete;
  Fiber &operator=(const Fiber &) = delete;
  ~Fiber();

  /// Runs the body until it calls `pause`.
  void resume();
  void pause();

private:
  void prepare(std::byte *stackTop);

  std::function<void()> body;
  std::byte *stack = nullptr;
#ifdef __x86_64__
  void *inside = nullptr, *outside = nullptr; ///< Saved stack pointers.
#else
  ucontext_t inside{}, outside{};
#endif
};

} // namespace fusec::emulator
