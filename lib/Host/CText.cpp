// Literals, comments and blocks of C.
#include "CText.h"

#include <algorithm>

namespace fusec::host {
namespace {

/// Printable ASCII, in which no trigraph, comment mark or line splice survives.
std::string escape(std::string_view text) {
  std::string escaped;
  char previous = 0;
  for (char c : text) {
    const auto code = static_cast<unsigned char>(c);
    const bool completesMark = (previous == '?' && c == '?') || (previous == '*' && c == '/') ||
                               (previous == '/' && c == '*');
    if (code < ' ' || code > '~' || c == '\\' || completesMark)
      escaped += fmt::format("\\{:03o}", code);
    else
      escaped += c;
    previous = c;
  }
  return escaped;
}

} // namespace

void CWriter::write(const std::string &text) {
  if (!text.empty())
    buffer.append(size_t{2} * depth, ' ');
  buffer += text + '\n';
}

void CWriter::open(std::string_view head) {
  line("{}{}{{", head, head.empty() ? "" : " ");
  ++depth;
}

void CWriter::close(std::string_view tail) {
  --depth;
  line("}}{}", tail);
}

std::string stringLiteral(std::string_view text) {
  constexpr size_t longestInC99 = 4095;
  std::string literal = "\"";
  for (char c : escape(text.substr(0, longestInC99)))
    literal += c == '"' ? std::string("\\\"") : std::string(1, c);
  return literal + '"';
}

std::string comment(std::string_view text) { return "/* " + escape(text) + " */"; }

std::string wordArray(std::string_view name, std::string_view bytes) {
  constexpr size_t wordsPerLine = 12;
  std::string text = fmt::format("static const uint64_t {}[] = {{", name);
  for (size_t start = 0; start <= bytes.size(); start += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::ranges::copy(bytes.substr(start, sizeof word), reinterpret_cast<char *>(&word));
    if (start % (wordsPerLine * sizeof word) == 0)
      text += '\n';
    text += word == 0 ? "0," : fmt::format("{:#x},", word);
  }
  return text + "\n};\n";
}

std::string integerArray(std::string_view name, std::span<const int32_t> integers) {
  constexpr size_t perLine = 24;
  std::string text = fmt::format("static const int32_t {}[] = {{", name);
  for (size_t i = 0; i < integers.size(); ++i)
    text += fmt::format("{}{},", i % perLine == 0 ? "\n" : "", integers[i]);
  return text + "\n};\n";
}

} // namespace fusec::host
