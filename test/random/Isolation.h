// Runs work in a child process, which a crash or a fault on the GPU ends alone.
#pragma once

#include "fusec/Support/Error.h"

#include <sys/mman.h>

#include <functional>
#include <optional>

namespace fusec::fuzz {

/// A value that child processes share with their parent.
template <typename T> class Shared {
public:
  Shared() {
    void *memory =
        mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ensure(memory != MAP_FAILED, "there is memory to share");
    value = new (memory) T();
  }
  Shared(const Shared &) = delete;
  Shared &operator=(const Shared &) = delete;
  ~Shared() { munmap(value, sizeof(T)); }

  T *operator->() const { return value; }

private:
  T *value;
};

/// What went wrong, if anything did.
std::optional<std::string> runIsolated(const std::function<void()> &work);

} // namespace fusec::fuzz
