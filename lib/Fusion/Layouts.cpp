// A layout passes from operands to results, and changes where that is free or pays. A convolution
// asks for channels last, and a product for a matrix. A product can store its result in any order,
// so it takes that of the graph's outputs, unless another product comes first.
#include "Layouts.h"

#include "Realize.h"

#include "fusec/Fusion/Form.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fusec {
namespace {

std::vector<int> inOrder(size_t rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

/// For each axis of a node, its step through an output's memory at the hints; 0 if it has none.
using Steps = std::vector<double>;

double sizeAtHints(const Expr &size) {
  return static_cast<double>(atHints(substitute(size, [](const Atom &atom) -> std::optional<Expr> {
    // A hint of 1 would hide which axis is the outer one.
    return atom.kind == AtomKind::Symbol ? std::max<int64_t>(typicalValue(atom.symbol), 2) : 0;
  })));
}

/// How far `axis` moves for one step of `coordinate`.
double distancePerStep(const Expr &coordinate, int axis, const Expr &extent) {
  auto at = [&](int64_t position) {
    return sizeAtHints(substitute(coordinate, [&](const Atom &atom) -> std::optional<Expr> {
      if (atom.kind != AtomKind::Index)
        return std::nullopt;
      return atom.family == axisFamily && atom.number == axis ? position : 0;
    }));
  };
  const double length = std::min(sizeAtHints(extent), 0x1p40), start = at(0);
  for (int64_t distance = 1; static_cast<double>(distance) < length; distance *= 2)
    if (const double step = std::abs(at(distance) - start); step > 0)
      return static_cast<double>(distance) / step;
  return length;
}

Steps stepsOfOperand(const Graph &graph, const Node &node, Steps steps) {
  if (const auto *reduce = node.as<prim::Reduce>())
    for (int axis : reduce->axes)
      steps.insert(steps.begin() + axis, 0);
  const auto *view = node.as<prim::Reindex>();
  if (!view)
    return steps;
  Steps behind(graph.shape(node.operands[0]).size());
  for (size_t k = 0; k < behind.size(); ++k) {
    for (int axis : axesIn(view->source[k])) {
      const double step = steps[axis] * distancePerStep(view->source[k], axis, node.shape[axis]);
      if (step > 0 && (behind[k] == 0 || step < behind[k]))
        behind[k] = step;
    }
  }
  return behind;
}

class LayoutChooser {
public:
  LayoutChooser(const Graph &graph, const Options &options)
      : graph(graph), options(options), wishes(graph.nodes.size()), steps(graph.nodes.size()),
        feedsProduct(graph.nodes.size()), followsProduct(graph.nodes.size()) {}

  std::vector<LayoutWish> run() && {
    std::vector<std::optional<GraphProduct>> products;
    for (const Node &node : graph.nodes) {
      const auto &product = products.emplace_back(findProduct(graph, node, options));
      followsProduct[products.size() - 1] =
          (product && product->factorType) || std::ranges::any_of(node.operands, [&](Value value) {
            return followsProduct[value.node];
          });
    }
    for (size_t index = 0; index < graph.outputs.size(); ++index) {
      Steps &own = steps[graph.outputs[index].node];
      own.clear();
      for (const Expr &stride : realView(graph.interface.outputs[index]).strides)
        own.push_back(sizeAtHints(stride));
    }
    for (int number = static_cast<int>(graph.nodes.size()); number-- > 0;) {
      if (isInSlabs(graph.nodes[number]))
        keepOrder(number);
      if (products[number])
        noteProduct(*products[number], number);
      passBack(number, products[number] && products[number]->factorType);
    }
    return std::move(wishes);
  }

private:
  void keepOrder(int number) { wishes[number].order = inOrder(graph.nodes[number].shape.size()); }

  bool isComplete(const Steps &own, const Shape &shape) const {
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (axis >= own.size() || (own[axis] == 0 && shape[axis] != 1))
        return false;
    return true;
  }

  void passBack(int number, bool isProduct) {
    const Node &node = graph.nodes[number];
    const bool passes = node.as<prim::Pointwise>() || node.as<prim::Reduce>() ||
                        node.as<prim::Scan>() ||
                        (node.as<prim::Reindex>() && node.operands.size() == 1);
    for (Value operand : node.operands) {
      if (isProduct || feedsProduct[number])
        feedsProduct[operand.node] = true;
      else if (passes && followsProduct[operand.node] && !steps[number].empty() &&
               !graph.shape(operand).empty() &&
               !isComplete(steps[operand.node], graph.shape(operand)))
        steps[operand.node] = stepsOfOperand(graph, node, steps[number]);
    }
  }

  void noteProduct(const GraphProduct &product, int number) {
    const bool convolves = product.factors[0].window || product.factors[1].window;
    for (const GraphProduct::Factor &factor : product.factors) {
      if (factor.window && product.factorType)
        wishes[factor.window->image.node].innermost = channelAxis(*factor.window, number);
      // In another order, the matrices of a batch of several axes might not be evenly spaced.
      else if (product.isBatched && !convolves)
        keepOrder(factor.source.node);
      else if (product.factorType && !convolves)
        wishes[factor.source.node].sides = sidesOf(graph[factor.view], number);
    }
    if (!product.factorType)
      return;
    keepOrder(number);
    if ((convolves || !product.isBatched) && !feedsProduct[number] &&
        isComplete(steps[number], graph.nodes[number].shape))
      followOutputs(product, number);
  }

  /// None if an axis of the source lies on both sides.
  std::array<std::vector<int>, 2> sidesOf(const Node &view, int product) const {
    const std::vector<int> &summed = graph.nodes[product].as<prim::Reduce>()->axes;
    const Shape strides = contiguousStrides(view.shape);
    std::array<std::vector<int>, 2> sides;
    for (bool isSummed : {false, true}) {
      Steps along(strides.size());
      for (int axis = 0; axis < std::ssize(along); ++axis)
        if ((std::ranges::count(summed, axis) > 0) == isSummed)
          along[axis] = sizeAtHints(strides[axis]);
      const Steps behind = stepsOfOperand(graph, view, along);
      for (int axis = 0; axis < std::ssize(behind); ++axis) {
        if (behind[axis] == 0)
          continue;
        if (std::ranges::count(sides[0], axis) > 0)
          return {};
        sides[isSummed].push_back(axis);
      }
      std::ranges::stable_sort(sides[isSummed], std::greater(),
                               [&](int axis) { return behind[axis]; });
    }
    return sides;
  }

  /// The image's axis that is summed if the taps are, and kept if they are kept.
  std::optional<int> channelAxis(const GraphWindow &window, int product) const {
    const Node &node = graph.nodes[product];
    const Shape &terms = graph.shape(node.operands[0]);
    auto isSummed = [&](int axis) {
      return std::ranges::count(node.as<prim::Reduce>()->axes, axis) > 0;
    };
    const int position = std::ranges::max(axesIn(window.place[window.spatialAxes.back()]), {},
                                          [&](int axis) { return atHints(terms[axis]); });
    for (int axis = 0; axis < std::ssize(window.place); ++axis)
      if (std::ranges::count(window.spatialAxes, axis) == 0 &&
          std::ranges::any_of(axesIn(window.place[axis]),
                              [&](int used) { return isSummed(used) != isSummed(position); }))
        return axis;
    return std::nullopt;
  }

  void followOutputs(const GraphProduct &product, int number) {
    const Shape &shape = graph.nodes[number].shape;
    std::vector<int> &order = wishes[number].order.value();
    std::ranges::stable_sort(order, std::greater(), [&](int axis) {
      return shape[axis] == 1 ? INFINITY : steps[number][axis];
    });
    // A tile has one point of the batch, so the phases of a stride get planes of their own.
    const std::vector<int> &summed = graph.nodes[number].as<prim::Reduce>()->axes;
    auto isBatch = [&](int axis) {
      for (int gone : summed)
        axis += gone <= axis;
      return std::ranges::all_of(product.factors, [&](const GraphProduct::Factor &factor) {
        return axesUsed(graph[factor.view]).contains(axis);
      });
    };
    if (isBatch(order.back()))
      std::ranges::stable_partition(order, isBatch);
  }

  const Graph &graph;
  const Options &options;
  std::vector<LayoutWish> wishes;
  std::vector<Steps> steps;
  std::vector<bool> feedsProduct, followsProduct;
};

} // namespace

std::vector<int> LayoutWish::appliedTo(std::vector<int> loaded) const {
  std::vector<int> sideOfEach;
  int finest = -1;
  for (int axis : loaded)
    for (int side = 0; side < 2; ++side)
      if (std::ranges::count(sides[side], axis) > 0) {
        sideOfEach.push_back(side);
        finest = axis;
      }
  // Interleaved sides, as of attention's heads and tokens, are no matrix. The finest axis stays, so
  // that the producer need transpose nothing.
  if (!innermost && std::ranges::unique(sideOfEach).begin() - sideOfEach.begin() > 2) {
    const int inner = std::ranges::count(sides[1], finest) > 0;
    for (const std::vector<int> &axes : {sides[1 - inner], sides[inner], {finest}})
      for (int axis : axes)
        std::ranges::stable_partition(loaded, [&](int other) { return other != axis; });
  }
  return loaded;
}

std::vector<LayoutWish> chooseLayouts(const Graph &graph, const Options &options) {
  return LayoutChooser(graph, options).run();
}

std::vector<int> orderOfLoads(const Nest &nest, size_t rank,
                              const std::vector<NestTensor> &tensors) {
  std::vector<int> order = inOrder(rank);
  std::vector<Access> loads = accessesOf(nest, tensors);
  std::erase_if(loads, [&](const Access &load) {
    bool isReshaped = false;
    forEachAtom(load.offset, [&](const AtomRef &atom) {
      isReshaped |= atom->kind == AtomKind::Mod && atom->hasIndices;
    });
    return isReshaped || std::ranges::any_of(order, [&](int axis) {
             return nest.extents[axis] != 1 &&
                    (load.strides[axis] == 0 || std::isinf(load.strides[axis]));
           });
  });
  if (auto largest = std::ranges::max_element(loads, {}, &Access::bytes); largest != loads.end())
    std::ranges::stable_sort(order, std::greater(),
                             [&](int axis) { return largest->strides[axis]; });
  return order;
}

Shape denseStrides(const Shape &shape, const std::vector<int> &given) {
  std::vector<int> order = given;
  std::erase_if(order, [&](int axis) { return shape[axis] == 1; });
  if (std::ranges::is_sorted(order))
    return contiguousStrides(shape);
  Shape strides(shape.size(), 1);
  Expr elements = 1;
  for (size_t k = order.size(); k-- > 0;) {
    strides[order[k]] = elements;
    elements = elements * shape[order[k]];
  }
  return strides;
}

} // namespace fusec
