// Showing an error with its source line and a caret.
#include "fusec/Support/Source.h"

#include <algorithm>

namespace fusec {
namespace {

/// How many bytes of a long line are shown before and after the error.
constexpr size_t contextBytes = 100;

bool continuesCharacter(char byte) { return (byte & 0xC0) == 0x80; }

/// Control characters in a file must not reach the terminal.
std::string printable(std::string_view text) {
  std::string result(text);
  for (char &c : result)
    if ((static_cast<unsigned char>(c) < ' ' && c != '\t' && c != '\n') || c == '\x7F')
      c = '?';
  return result;
}

std::string_view lineAt(std::string_view text, int number) {
  for (int line = 1; line < number; ++line) {
    size_t end = text.find('\n');
    if (end == std::string_view::npos)
      return {};
    text.remove_prefix(end + 1);
  }
  text = text.substr(0, text.find('\n'));
  return text.ends_with('\r') ? text.substr(0, text.size() - 1) : text;
}

size_t startOfCharacter(std::string_view line, size_t position) {
  while (position > 0 && position < line.size() && continuesCharacter(line[position]))
    --position;
  return position;
}

/// Blank space as wide as `text`, taking each character but a tab to fill one column.
std::string blanked(std::string_view text) {
  std::string result;
  for (char c : text)
    if (!continuesCharacter(c))
      result += c == '\t' ? '\t' : ' ';
  return result;
}

std::string excerpt(std::string_view line, int column) {
  size_t caret = startOfCharacter(line, std::min<size_t>(std::max(column, 1) - 1, line.size()));
  size_t begin = startOfCharacter(line, caret - std::min(caret, contextBytes));
  size_t end = startOfCharacter(line, std::min(caret + contextBytes, line.size()));
  std::string before = (begin > 0 ? "..." : "") + printable(line.substr(begin, caret - begin));
  return fmt::format("{}{}{}\n{}^\n", before, printable(line.substr(caret, end - caret)),
                     end < line.size() ? "..." : "", blanked(before));
}

} // namespace

std::string_view withoutByteOrderMark(std::string_view text) {
  constexpr std::string_view mark = "\xEF\xBB\xBF";
  return text.starts_with(mark) ? text.substr(mark.size()) : text;
}

std::string render(const Error &error, const SourceFile &source, std::string_view tool) {
  std::string message = printable(error.what());
  if (!error.loc)
    return fmt::format("{}: error: {}\n", tool, message);
  std::string_view line = lineAt(withoutByteOrderMark(source.text), error.loc.line);
  return fmt::format("{}:{}:{}: error: {}\n{}", source.name, error.loc.line, error.loc.column,
                     message, excerpt(line, error.loc.column));
}

} // namespace fusec
