// Nests that differ only in tensors and numbers, which can come to share their code.
#pragma once

#include "fusec/Fusion/Nest.h"

namespace fusec {

/// Equal for such nests.
size_t likenessOf(const Nest &nest);

/// What the symbols stand for that took the place of a nest's numbers.
struct HiddenNumbers {
  std::map<std::string, Expr> values;

  Expr reveal(const Expr &expr) const;
};

struct GeneralNest {
  Nest nest;
  HiddenNumbers hidden;
};

/// Puts symbols for the length of each nest that has one axis and is like another, and for the
/// starts of accesses and the f32 constants in which like nests differ.
std::vector<GeneralNest> generalize(std::span<const Nest> nests);

/// The same for the length alone.
void hideLength(GeneralNest &general);

} // namespace fusec
