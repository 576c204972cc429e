// What the writers of the two forms have in common.
#pragma once

#include "Json.h"

namespace fusec {

/// The shortest text that reads back as the same float, and not as an integer.
std::string spellFloat(double value);

std::string toJson(const Argument &argument);

/// The items, each spelled by `spell`, with commas between them.
template <typename Items, typename Spell> std::string commaList(const Items &items, Spell spell) {
  std::string text;
  for (const auto &item : items)
    text.append(text.empty() ? "" : ", ").append(spell(item));
  return text;
}

/// The fields of a symbol that it sets, under the keys that both forms use.
std::vector<std::pair<std::string_view, int64_t>> constraintsOf(const SymbolDecl &symbol);

} // namespace fusec
