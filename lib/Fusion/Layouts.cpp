// A layout passes from operands to results, so an image that is once channels-last stays so.
#include "Layouts.h"

#include "Realize.h"

#include "fusec/Fusion/Form.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fusec {

std::set<int> findFixedLayouts(const Graph &graph, const Options &options) {
  std::set<int> fixed;
  for (int number = 0; number < std::ssize(graph.nodes); ++number) {
    if (isInSlabs(graph.nodes[number]))
      fixed.insert(number);
    // In another order, the matrices of a batch of several axes might not be evenly spaced.
    if (auto product = findProduct(graph, graph.nodes[number], options);
        product && product->isBatched)
      for (const GraphProduct::Factor &factor : product->factors)
        fixed.insert(factor.source.node);
  }
  return fixed;
}

Shape stridesLikeLoads(const Nest &nest, const std::vector<NestTensor> &tensors) {
  std::vector<int> order(nest.extents.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](int axis) { return nest.extents[axis] == 1; });

  std::vector<Access> loads = accessesOf(nest, tensors);
  std::erase_if(loads, [&](const Access &load) {
    bool isReshaped = false;
    forEachAtom(load.offset, [&](const AtomRef &atom) {
      isReshaped |= atom->kind == AtomKind::Mod && atom->hasIndices;
    });
    return isReshaped || std::ranges::any_of(order, [&](int axis) {
             return load.strides[axis] == 0 || std::isinf(load.strides[axis]);
           });
  });
  auto largest = std::ranges::max_element(loads, {}, &Access::bytes);
  if (largest == loads.end())
    return contiguousStrides(nest.extents);

  std::ranges::stable_sort(order, std::greater(), [&](int axis) { return largest->strides[axis]; });
  if (std::ranges::is_sorted(order))
    return contiguousStrides(nest.extents);
  Shape strides(nest.extents.size(), 1);
  Expr elements = 1;
  for (size_t k = order.size(); k-- > 0;) {
    strides[order[k]] = elements;
    elements = elements * nest.extents[order[k]];
  }
  return strides;
}

} // namespace fusec
