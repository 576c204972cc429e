// How the name of a symbol is spelled within the text of an expression.
#pragma once

#include <string>

namespace fusec {

bool isNameCharacter(char c);
/// Whether `name` is that of an index variable, such as `i0` or `d1`.
bool isIndexName(std::string_view name);
/// A symbol's name, in backquotes if it would read as anything else.
std::string quoteName(const std::string &name);

} // namespace fusec
