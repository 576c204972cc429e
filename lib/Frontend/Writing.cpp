// What the writers of the two forms have in common.
#include "Writing.h"

#include <cmath>

namespace fusec {

std::string spellFloat(double value) {
  if (std::isnan(value))
    return "nan";
  std::string text = fmt::format("{}", value);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

std::vector<std::pair<std::string_view, int64_t>> constraintsOf(const SymbolDecl &symbol) {
  std::vector<std::pair<std::string_view, int64_t>> constraints;
  auto add = [&](std::string_view key, std::optional<int64_t> value) {
    if (value)
      constraints.emplace_back(key, *value);
  };
  add("min", symbol.min);
  add("max", symbol.max);
  add("multiple_of", symbol.multipleOf);
  add("hint", symbol.hint);
  return constraints;
}

} // namespace fusec
