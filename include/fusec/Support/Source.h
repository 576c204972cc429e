// A graph's file, and showing an error within it.
#pragma once

#include "fusec/Support/Error.h"

namespace fusec {

struct SourceFile {
  std::string name; ///< As messages show it.
  std::string text;
};

/// Columns of the first line count from after a byte-order mark.
std::string_view withoutByteOrderMark(std::string_view text);

/// `file:line:col: error: message`, the source line and a caret, each ending in a newline. Without
/// a location it is `tool: error: message`.
std::string render(const Error &error, const SourceFile &source, std::string_view tool);

} // namespace fusec
