// Writing C: indentation, and users' text made harmless.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <span>
#include <string>

namespace fusec::host {

class CWriter {
public:
  template <typename... Args> void line(fmt::format_string<Args...> format, Args &&...args) {
    write(fmt::vformat(format, fmt::make_format_args(args...)));
  }
  /// `head {`, after which lines are indented until `close`.
  void open(std::string_view head);
  void close(std::string_view tail = "");

  const std::string &text() const { return buffer; }

private:
  void write(const std::string &text);

  std::string buffer;
  int depth = 0;
};

std::string stringLiteral(std::string_view text);
std::string comment(std::string_view text);

/// Defines `name` as 64-bit words that hold `bytes` and then a zero. Words compile much faster than
/// bytes, are aligned, and escape C99's limit on the length of strings.
std::string wordArray(std::string_view name, std::string_view bytes);
std::string integerArray(std::string_view name, std::span<const int32_t> integers);

} // namespace fusec::host
