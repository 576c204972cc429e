// Running another program, without a shell.
#pragma once

#include <string>
#include <vector>

namespace fusec {

struct ProcessResult {
  int status = 0;     ///< The exit status, or 128 plus the signal that ended the program.
  std::string output; ///< Standard output and standard error together.
};

/// Waits for `arguments[0]`, which is looked up in the PATH unless it has a slash. Throws an
/// `Error` if it cannot start. Threads may call this at the same time.
ProcessResult runProgram(const std::vector<std::string> &arguments);

} // namespace fusec
