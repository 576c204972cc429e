// The order of a temporary's axes in memory.
#pragma once

#include "fusec/Fusion/Nest.h"
#include "fusec/Support/Options.h"

#include <array>

namespace fusec {

/// What the rest of the graph asks of a node's layout, if the node is stored.
struct LayoutWish {
  std::optional<std::vector<int>> order; ///< Of all axes, outermost first.
  std::optional<int> innermost;          ///< Otherwise the layout follows the loads.
  /// Of a product's factor: the axes that make its rows, and its columns, outermost first.
  std::array<std::vector<int>, 2> sides;

  /// The order to store in, if the loads have this one.
  std::vector<int> appliedTo(std::vector<int> loaded) const;
};

/// By node.
std::vector<LayoutWish> chooseLayouts(const Graph &graph, const Options &options);

/// The first `rank` axes of the nest, in the order of its largest load that runs along them all.
std::vector<int> orderOfLoads(const Nest &nest, size_t rank,
                              const std::vector<NestTensor> &tensors);

/// Dense strides, with the axes in that order.
Shape denseStrides(const Shape &shape, const std::vector<int> &order);

} // namespace fusec
