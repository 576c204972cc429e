// A node is fixed if its operands are, and neither a symbol nor an argument enters it.
#include "Fixed.h"

#include "Editor.h"

#include <algorithm>

namespace fusec {
namespace {

bool canBeFixed(const Graph &graph, const Node &node) {
  if (const auto *input = node.as<prim::Input>())
    return graph.interface.inputs[input->index].role == InputRole::Weight;
  bool hasSymbols = false;
  forEachExpr(node, [&](const Expr &expr) { hasSymbols |= expr.hasSymbols(); });
  return !hasSymbols && !node.as<prim::Host>() && !node.as<prim::Assembly>() &&
         !node.as<prim::Carried>() && !node.as<prim::Item>() && !node.as<prim::CountedLoop>() &&
         !node.as<prim::Call>();
}

/// Indices are no data: they only say where a table's numbers go.
double dataBytes(const Graph &graph, Value source) {
  return graph.type(source) == DType::I64 ? 0 : bytesOf(graph, source);
}

std::optional<Fixed> describe(const Graph &graph, int number,
                              std::span<const std::optional<Fixed>> earlier) {
  const Node &node = graph.nodes[number];
  const auto isFixed = [&](Value operand) { return earlier[operand.node].has_value(); };
  if (!std::ranges::all_of(node.operands, isFixed) || !canBeFixed(graph, node))
    return std::nullopt;
  Fixed fixed;
  if (node.as<prim::Input>() || node.as<prim::Data>()) {
    const DType type = node.types[0];
    fixed.sources = {number};
    fixed.isQuantized =
        (!isFloat(type) || byteSize(type) == 1) && dataBytes(graph, {number}) > smallSourceBytes;
  }
  const bool isView = node.as<prim::Reindex>() && node.operands.size() == 1;
  const auto *pointwise = node.as<prim::Pointwise>();
  fixed.isComputed = !node.operands.empty() && !isView;
  fixed.isCostly = (pointwise && pointwise->op >= ScalarOp::Reciprocal) ||
                   (node.as<prim::Reindex>() && !isView && isFloat(node.types[0]));
  for (Value operand : node.operands) {
    const Fixed &part = earlier[operand.node].value();
    fixed.sources.insert(part.sources.begin(), part.sources.end());
    fixed.isComputed |= part.isComputed;
    fixed.isCostly |= part.isCostly;
    fixed.isQuantized |= part.isQuantized;
  }
  for (int source : fixed.sources)
    fixed.sourceBytes += dataBytes(graph, {source});
  return fixed;
}

template <typename T>
std::vector<T> pick(const std::vector<T> &all, std::span<const int> first,
                    std::span<const int> second) {
  std::vector<T> picked;
  for (std::span<const int> axes : {first, second})
    for (int axis : axes)
      picked.push_back(all[axis]);
  return picked;
}

} // namespace

double bytesOf(const Graph &graph, Value value) {
  double bytes = byteSize(graph.type(value));
  for (const Expr &extent : graph.shape(value))
    bytes *= static_cast<double>(extent.constantTerm());
  return bytes;
}

std::vector<std::optional<Fixed>> findFixed(const Graph &graph) {
  std::vector<std::optional<Fixed>> fixed;
  fixed.reserve(graph.nodes.size());
  for (int number = 0; number < std::ssize(graph.nodes); ++number)
    fixed.push_back(describe(graph, number, fixed));
  return fixed;
}

std::vector<int> WeightProduct::resultColumns(const Graph &graph) const {
  const std::vector<int> &summed = graph.nodes[reduce].as<prim::Reduce>()->axes;
  std::vector<int> axes = columns;
  for (int &axis : axes)
    axis -= static_cast<int>(std::ranges::lower_bound(summed, axis) - summed.begin());
  return axes;
}

std::vector<int> WeightProduct::packedAxes() const {
  std::vector<int> axes = columns;
  axes.insert(isDepthwise ? axes.begin() : axes.end(), depth.begin(), depth.end());
  return axes;
}

Shape WeightProduct::packedShape(const Graph &graph) const {
  return pick(graph.shape(weightView), packedAxes(), {});
}

Coordinates WeightProduct::packedPlace(const Graph &graph) const {
  return pick(axisIndices(graph.shape(weightView)), packedAxes(), {});
}

std::optional<int64_t> WeightProduct::packedStart(const Graph &graph, bool isTransposed) const {
  const Shape &terms = graph.shape(weightView);
  const auto &[outer, inner] =
      isTransposed != isDepthwise ? std::tie(depth, columns) : std::tie(columns, depth);
  const Expr offset = linearize(graph[weightView].as<prim::Reindex>()->source, graph.shape(weight));
  return (offset - linearize(pick(axisIndices(terms), outer, inner), pick(terms, outer, inner)))
      .constant();
}

std::vector<WeightProduct> findWeightProducts(const Graph &graph,
                                              std::span<const std::optional<Fixed>> fixed,
                                              const Options &options) {
  std::vector<WeightProduct> products;
  for (int number = 0; number < std::ssize(graph.nodes); ++number) {
    const Node &node = graph.nodes[number];
    std::optional<GraphProduct> found = findProduct(graph, node, options);
    if (!found || fixed[number])
      continue;
    if (fixed[found->factors[0].source.node])
      std::swap(found->factors[0], found->factors[1]);
    const GraphProduct::Factor &other = found->factors[0], &weight = found->factors[1];
    const Node &view = graph[weight.view];
    const Coordinates &map = view.as<prim::Reindex>()->source;
    if (!fixed[weight.source.node] || fixed[weight.source.node]->sources.empty() ||
        std::ranges::any_of(map, &Expr::hasSymbols) || std::ranges::count(view.shape, 0) > 0)
      continue;

    WeightProduct product{number, other.view, weight.view, weight.source};
    product.isBatched = found->isBatched;
    const std::set<int> used = axesUsed(view);
    const std::vector<int> &summed = node.as<prim::Reduce>()->axes;
    Expr rows = 1;
    for (int axis = 0; axis < std::ssize(view.shape); ++axis) {
      const bool isSummed = std::ranges::count(summed, axis) > 0;
      if (used.contains(axis))
        (isSummed ? product.depth : product.columns).push_back(axis);
      else if (!isSummed)
        rows = rows * view.shape[axis];
    }
    product.hasManyRows = found->factorType && atHints(rows) > options.fewRows;
    product.isDepthwise = other.window && found->isBatched && !found->factorType;
    product.isCall =
        product.hasManyRows && !other.window && expectsLibrary(*found->factorType, options);
    if (!product.columns.empty() && !product.depth.empty())
      products.push_back(std::move(product));
  }
  return products;
}

Value packedWeight(Editor &editor, const WeightProduct &product) {
  const Graph &graph = editor.graph;
  const Shape shape = product.packedShape(graph);
  Coordinates terms(graph.shape(product.weightView).size()), map;
  size_t next = 0;
  for (int axis : product.packedAxes())
    terms[axis] = axisIndices(shape)[next++];
  for (const Expr &coordinate : graph[product.weightView].as<prim::Reindex>()->source)
    map.push_back(substitute(coordinate, axisFamily, terms));
  return editor.view(product.weight, shape, map);
}

Value multiplyViews(Editor &editor, const WeightProduct &product, Value other, Value weight) {
  const Node old = editor.graph.nodes[product.reduce];
  const Value left = editor.cast(other, old.types[0]), right = editor.cast(weight, old.types[0]);
  const Value terms = editor.compute(ScalarOp::Mul, {left, right});
  Shape kept;
  for (int axis = 0; axis < std::ssize(editor.graph.shape(terms)); ++axis)
    if (std::ranges::count(old.as<prim::Reduce>()->axes, axis) == 0)
      kept.push_back(editor.graph.shape(terms)[axis]);
  return editor.add(old.primitive, {terms}, kept, old.types[0]);
}

} // namespace fusec
