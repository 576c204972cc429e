// Forks, and carries the child's failure back.
#include "Isolation.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>

namespace fusec::fuzz {

std::optional<std::string> runIsolated(const std::function<void()> &work) {
  const Shared<std::array<char, 4096>> failure;
  std::fflush(stdout);
  const pid_t child = fork();
  ensure(child >= 0, "a process can be started");
  if (child == 0) {
    try {
      work();
    } catch (const std::exception &error) {
      std::strncpy(failure->data(), error.what(), failure->size() - 1);
    }
    std::fflush(stdout);
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status))
    return fmt::format("ended by signal {}", WTERMSIG(status));
  if (status != 0)
    return fmt::format("exited with {}", WEXITSTATUS(status));
  return failure->front() == 0 ? std::nullopt : std::optional<std::string>(failure->data());
}

} // namespace fusec::fuzz
