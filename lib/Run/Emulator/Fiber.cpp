// A function with a stack of its own, which can pause.
#include "Fiber.h"

#include "fusec/Support/Error.h"

#include <cstdint>
#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

namespace fusec::emulator {
namespace {

/// Unoptimized kernels give most values a slot. Pages that are never touched cost nothing.
constexpr size_t stackBytes = size_t{1} << 20;

} // namespace

Fiber::Fiber(std::function<void()> body) : body(std::move(body)) {
  void *memory = mmap(nullptr, stackBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED)
    fail({}, "cannot allocate a stack for the emulator: {}", std::strerror(errno));
  stack = static_cast<std::byte *>(memory);
  mprotect(stack, getpagesize(), PROT_NONE);
  // Stacks that began at the same offset would all compete for the same few cache sets.
  const size_t stagger = reinterpret_cast<uintptr_t>(stack) / stackBytes % 251 * 320;
  prepare(stack + stackBytes - stagger);
}

Fiber::~Fiber() { munmap(stack, stackBytes); }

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

void Fiber::prepare(std::byte *stackTop) {
  /// What `fusecSwitchStack` pops.
  struct Frame {
    Fiber *r15;
    void (*r14)(Fiber *);
    void *otherRegisters[4];
    void (*returnAddress)();
  };
  inside = new (stackTop - sizeof(Frame))
      Frame{this, [](Fiber *fiber) { fiber->body(); }, {}, fusecEnterFiber};
}

void Fiber::resume() { fusecSwitchStack(&outside, inside); }
void Fiber::pause() { fusecSwitchStack(&inside, outside); }

#else

void Fiber::prepare(std::byte *stackTop) {
  getcontext(&inside);
  inside.uc_stack.ss_sp = stack;
  inside.uc_stack.ss_size = stackTop - stack;
  // makecontext passes only ints.
  void (*enter)(unsigned, unsigned) = [](unsigned high, unsigned low) {
    reinterpret_cast<Fiber *>(uint64_t{high} << 32 | low)->body();
  };
  const uint64_t self = reinterpret_cast<uintptr_t>(this);
  makecontext(&inside, reinterpret_cast<void (*)()>(enter), 2, unsigned(self >> 32),
              unsigned(self));
}

void Fiber::resume() { swapcontext(&outside, &inside); }
void Fiber::pause() { swapcontext(&inside, &outside); }

#endif

} // namespace fusec::emulator
