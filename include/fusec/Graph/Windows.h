// Finds the windows that reductions slide over their operands, as pools and convolutions do.
#pragma once

#include "fusec/Graph/Graph.h"

#include <set>

namespace fusec {

struct GraphWindow {
  Value image;       ///< What the window slides over.
  Coordinates place; ///< In the image, for each term of the reduction.
  /// The image's axes that it slides along.
  std::vector<int> spatialAxes;
};

/// Looks behind `terms`, an operand of `reduction`, through views and padding with zeros. No window
/// slides along the `shared` axes of the terms.
std::optional<GraphWindow> findPaddedWindow(const Graph &graph, const Node &reduction, Value terms,
                                            const std::set<int> &shared);

/// How many terms of the reduction each element under its window takes part in, at the hints. It is
/// 1 without a window.
double windowReuse(const Graph &graph, const Node &reduction);

/// The axes that `coordinate` varies along.
std::set<int> axesIn(const Expr &coordinate);

/// At the hints, where an empty axis counts as 1.
double typicalElements(std::span<const Expr> shape);

} // namespace fusec
