// Names within the text of an expression.
#include "fusec/Expr/Names.h"

#include "fusec/Expr/Shape.h"

#include <algorithm>

namespace fusec {
namespace {

bool isDigit(char c) { return c >= '0' && c <= '9'; }

} // namespace

bool isNameCharacter(char c) {
  return isDigit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '.' ||
         (c & 0x80) != 0;
}

bool isIndexName(std::string_view name) {
  return name.size() > 1 && (name[0] == axisFamily || name[0] == dataFamily) &&
         std::ranges::all_of(name.substr(1), isDigit);
}

std::string quoteName(const std::string &name) {
  if (!isDigit(name[0]) && std::ranges::all_of(name, isNameCharacter) && !isIndexName(name))
    return name;
  std::string quoted = "`";
  for (char c : name)
    quoted.append(c == '`' ? 2 : 1, c);
  return quoted + '`';
}

} // namespace fusec
