// A function with a stack of its own, which can pause.
#pragma once

#include <cstddef>
#include <functional>

#ifndef __x86_64__
#include <ucontext.h>
#endif

namespace fusec::emulator {

/// Making a stack costs system calls and page faults, so fibers reuse them.
class Stack {
public:
  /// A guard page ends an overflow, but takes one of the few mappings that a process may have.
  explicit Stack(bool isGuarded);
  Stack(const Stack &) = delete;
  Stack &operator=(const Stack &) = delete;
  ~Stack();

  std::byte *bottom = nullptr, *top = nullptr;
};

class Fiber {
public:
  /// `body` neither returns nor throws. Destroying the fiber abandons it where it paused.
  Fiber(Stack &stack, std::function<void()> body);
  Fiber(const Fiber &) = delete;
  Fiber &operator=(const Fiber &) = delete;

  /// Runs the body until it calls `pause`.
  void resume();
  void pause();

private:
  void prepare();
  void switchIn();
  void switchOut();
  static void enter(Fiber *fiber);

  Stack &stack;
  std::function<void()> body;
  /// The stack that resumed it, for AddressSanitizer.
  [[maybe_unused]] const void *outerBottom = nullptr;
  [[maybe_unused]] size_t outerBytes = 0;
#ifdef __x86_64__
  void *inside = nullptr, *outside = nullptr; ///< Saved stack pointers.
#else
  ucontext_t inside{}, outside{};
#endif
};

} // namespace fusec::emulator
