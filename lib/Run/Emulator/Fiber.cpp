// A function with a stack of its own, which can pause.
#include "Fiber.h"

#include "fusec/Support/Error.h"

#include <cstdint>
#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

#ifdef FUSEC_SANITIZE
#include <sanitizer/asan_interface.h>
#define IF_SANITIZED(call) call
#else
#define IF_SANITIZED(call)
#endif

namespace fusec::emulator {
namespace {

/// Unoptimized kernels give most values a slot. Pages that are never touched cost nothing.
constexpr size_t stackBytes = size_t{1} << 20;

} // namespace

Stack::Stack(bool isGuarded) {
  void *memory = mmap(nullptr, stackBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED)
    fail({}, "cannot allocate a stack for the emulator: {}", std::strerror(errno));
  bottom = static_cast<std::byte *>(memory);
  if (isGuarded)
    mprotect(bottom, getpagesize(), PROT_NONE);
  // Stacks that began at the same offset would all compete for the same few cache sets.
  top = bottom + stackBytes - reinterpret_cast<uintptr_t>(bottom) / stackBytes % 251 * 320;
}

Stack::~Stack() {
  IF_SANITIZED(__asan_unpoison_memory_region(bottom, stackBytes));
  munmap(bottom, stackBytes);
}

Fiber::Fiber(Stack &stack, std::function<void()> body) : stack(stack), body(std::move(body)) {
  IF_SANITIZED(__asan_unpoison_memory_region(stack.bottom, stackBytes));
  prepare();
}

void Fiber::enter(Fiber *fiber) {
  IF_SANITIZED(__sanitizer_finish_switch_fiber(nullptr, &fiber->outerBottom, &fiber->outerBytes));
  fiber->body();
}

void Fiber::resume() {
  IF_SANITIZED(__sanitizer_start_switch_fiber(nullptr, stack.bottom, stackBytes));
  switchIn();
  IF_SANITIZED(__sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr));
}

void Fiber::pause() {
  IF_SANITIZED(__sanitizer_start_switch_fiber(nullptr, outerBottom, outerBytes));
  switchOut();
  IF_SANITIZED(__sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr));
}

#ifdef __x86_64__

// swapcontext makes a system call for the signal mask, which would be most of a barrier's time.
extern "C" void fusecSwitchStack(void **save, void *load);
extern "C" void fusecEnterFiber();
asm(R"(
  .pushsection .text
fusecSwitchStack:
  .irp r, rbp, rbx, r12, r13, r14, r15
  pushq %\r
  .endr
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  .irp r, r15, r14, r13, r12, rbx, rbp
  popq %\r
  .endr
  ret
fusecEnterFiber:
  movq %r15, %rdi
  callq *%r14
  ud2
  .popsection
)");

void Fiber::prepare() {
  /// What `fusecSwitchStack` pops.
  struct Frame {
    Fiber *r15;
    void (*r14)(Fiber *);
    void *otherRegisters[4];
    void (*returnAddress)();
  };
  inside = new (stack.top - sizeof(Frame)) Frame{this, enter, {}, fusecEnterFiber};
}

void Fiber::switchIn() { fusecSwitchStack(&outside, inside); }
void Fiber::switchOut() { fusecSwitchStack(&inside, outside); }

#else

void Fiber::prepare() {
  getcontext(&inside);
  inside.uc_stack.ss_sp = stack.bottom;
  inside.uc_stack.ss_size = stack.top - stack.bottom;
  // makecontext passes only ints.
  void (*start)(unsigned, unsigned) = [](unsigned high, unsigned low) {
    enter(reinterpret_cast<Fiber *>(uint64_t{high} << 32 | low));
  };
  const uint64_t self = reinterpret_cast<uintptr_t>(this);
  makecontext(&inside, reinterpret_cast<void (*)()>(start), 2, unsigned(self >> 32),
              unsigned(self));
}

void Fiber::switchIn() { swapcontext(&outside, &inside); }
void Fiber::switchOut() { swapcontext(&inside, &outside); }

#endif

} // namespace fusec::emulator
