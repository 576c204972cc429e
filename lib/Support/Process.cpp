// Running another program and capturing its output.
#include "fusec/Support/Process.h"

#include "Descriptor.h"
#include "fusec/Support/Error.h"

#include <csignal>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

namespace fusec {
namespace {

pid_t spawn(std::vector<std::string> arguments, const Descriptor &output) {
  std::vector<char *> argv;
  argv.reserve(arguments.size() + 1);
  for (std::string &argument : arguments)
    argv.push_back(argument.data());
  argv.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);

  // The child must see the interrupts that an InterruptGuard holds back here.
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  pid_t child = 0;
  int error = posix_spawnp(&child, argv[0], &actions, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    fail({}, "cannot run '{}': {}", arguments[0], describeErrno(error));
  return child;
}

} // namespace

ProcessResult runProgram(const std::vector<std::string> &arguments) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0)
    fail({}, "cannot run '{}': {}", arguments[0], describeErrno());
  Descriptor reader(ends[0]), writer(ends[1]);
  pid_t child = spawn(arguments, writer);
  writer.close();

  ProcessResult result;
  reader.readAll(result.output);
  int status = 0;
  while (::waitpid(child, &status, 0) < 0)
    if (errno != EINTR)
      fail({}, "cannot wait for '{}': {}", arguments[0], describeErrno());
  result.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  return result;
}

} // namespace fusec
