// A product's rows are the axes that only its first factor has, and its columns the second's.
#include "fusec/Graph/Product.h"

#include <algorithm>

namespace fusec {
namespace {

bool computes(const Node &node, ScalarOp op) {
  const auto *pointwise = node.as<prim::Pointwise>();
  return pointwise && pointwise->op == op;
}

/// The range of the count of rows that `view` has and `other` lacks, where there are any.
Interval ownRows(const Node &view, const Node &other, const prim::Reduce &reduce) {
  std::set<int> shared = axesUsed(other);
  Expr count = 1;
  for (int axis : axesUsed(view))
    if (!shared.contains(axis) && std::ranges::count(reduce.axes, axis) == 0)
      count = count * max(view.shape[axis], 1);
  return count.range();
}

} // namespace

std::optional<int64_t> unrolledLength(const Graph &graph, const Node &node) {
  const auto &axes = node.as<prim::Reduce>()->axes;
  const Shape &shape = graph.shape(node.operands[0]);
  Expr length = 1;
  for (int axis : axes)
    length = length * shape[axis];
  // A window over several axes overlaps its neighbours, whose loads a thread can then share.
  auto spans = std::ranges::count_if(axes, [&](int axis) { return shape[axis] != 1; });
  int64_t longest = spans > 1 ? 27 : 8;
  auto count = length.constant();
  return count && *count <= longest ? count : std::nullopt;
}

std::set<int> axesUsed(const Node &view) {
  std::set<int> axes;
  for (const Expr &coordinate : view.as<prim::Reindex>()->source)
    forEachAtom(coordinate, [&](const AtomRef &atom) {
      if (atom->family == axisFamily)
        axes.insert(atom->number);
    });
  return axes;
}

Value viewBehind(const Graph &graph, Value value) {
  if (computes(graph[value], ScalarOp::Convert) && graph.type(value) == DType::F32 &&
      isNarrowFloat(graph.type(graph[value].operands[0])))
    value = graph[value].operands[0];
  const auto *view = graph[value].as<prim::Reindex>();
  return view && !view->isPartial && graph[value].operands.size() == 1 ? value : Value();
}

std::optional<GraphProduct> findProduct(const Graph &graph, const Node &node,
                                        const Options &options) {
  const auto *reduce = node.as<prim::Reduce>();
  if (!reduce || reduce->combiner != Combiner::Sum || unrolledLength(graph, node) ||
      !computes(graph[node.operands[0]], ScalarOp::Mul))
    return std::nullopt;
  const std::vector<Value> &operands = graph[node.operands[0]].operands;
  Value a = viewBehind(graph, operands[0]), b = viewBehind(graph, operands[1]);
  if (!a || !b)
    return std::nullopt;

  Interval rows = ownRows(graph[a], graph[b], *reduce);
  Interval columns = ownRows(graph[b], graph[a], *reduce);
  GraphProduct product{{{a, graph[a].operands[0], columns.min > options.fewRows},
                        {b, graph[b].operands[0], rows.min > options.fewRows}}};
  product.isBatched = std::ranges::any_of(axesUsed(graph[a]), [&](int axis) {
    return axesUsed(graph[b]).contains(axis) && std::ranges::count(reduce->axes, axis) == 0;
  });
  DType type = graph.type(a);
  if (options.usesLibraries && std::min(rows.max, columns.max) > options.fewRows &&
      type == graph.type(b) && isFloat(type) && byteSize(type) > 1)
    product.libraryType = type;
  return product;
}

} // namespace fusec
