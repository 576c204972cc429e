// What the command-line tools share: parsing, error messages and exit statuses.
#pragma once

#include "fusec/Driver/Flags.h"
#include "fusec/Support/Source.h"

namespace fusec {

/// Flags that make no sense together.
class UsageError : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

struct CommandResult {
  int status = 0;
  std::string errors; ///< What `runTool` would print.
};

/// As `runTool`, for one of many commands in a process. `arguments` lacks the program's name.
CommandResult runCommand(CLI::App &app, std::span<const std::string> arguments,
                         const std::function<void(SourceFile &)> &body);

/// A tool's `main`. Adds `--version`, parses the command line and runs `body`, which puts the
/// graph's file in its argument so that errors can quote it. Prints whatever is thrown, and returns
/// 0, or 1 for an `Error`, 2 for bad usage and 70 for a bug.
int runTool(CLI::App &app, int argc, char **argv, const std::function<void(SourceFile &)> &body);

} // namespace fusec
