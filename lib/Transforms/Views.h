// Index maps, as passes look through them.
#pragma once

#include "fusec/Graph/Graph.h"

namespace fusec {

/// `inner` at the coordinates `at`.
inline Coordinates compose(const Coordinates &inner, const Coordinates &at) {
  Coordinates composed;
  for (const Expr &coordinate : inner)
    composed.push_back(substitute(coordinate, axisFamily, at));
  return composed;
}

/// Whether a composed map is small enough to replace a chain of views.
inline bool isModest(const Coordinates &map) {
  constexpr int mostAtoms = 64;
  int atoms = 0;
  for (const Expr &coordinate : map)
    forEachAtom(coordinate, [&](const AtomRef &) { ++atoms; });
  return atoms <= mostAtoms;
}

/// The map of a view that reads no indices and stays in range.
inline const Coordinates *plainView(const Node &node) {
  const auto *view = node.as<prim::Reindex>();
  return view && !view->isPartial && !view->inSlabs && node.operands.size() == 1 ? &view->source
                                                                                 : nullptr;
}

} // namespace fusec
