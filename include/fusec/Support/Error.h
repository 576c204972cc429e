// The two ways in which compiling fails: the user's input is bad, or fusec is.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>

namespace fusec {

/// A place in the graph's file, counted from 1; line 0 means that there is none.
struct SourceLoc {
  int line = 0;
  int column = 0; ///< In bytes.

  explicit operator bool() const { return line > 0; }
};

/// A bad graph, or a failed read, write or tool run.
class Error : public std::runtime_error {
public:
  explicit Error(const std::string &message, SourceLoc loc = {})
      : std::runtime_error(message), loc(loc) {}

  SourceLoc loc;
};

/// A bug in fusec.
class InternalError : public std::logic_error {
public:
  using std::logic_error::logic_error;
};

template <typename... Args>
[[noreturn]] void fail(SourceLoc loc, fmt::format_string<Args...> format, Args &&...args) {
  throw Error(fmt::vformat(format, fmt::make_format_args(args...)), loc);
}

template <typename... Args>
[[noreturn]] void bug(fmt::format_string<Args...> format, Args &&...args) {
  throw InternalError(fmt::vformat(format, fmt::make_format_args(args...)));
}

/// An invariant that holds in every build type.
inline void ensure(bool holds, const char *invariant) {
  if (!holds)
    throw InternalError(std::string("expected that ") + invariant);
}

} // namespace fusec
