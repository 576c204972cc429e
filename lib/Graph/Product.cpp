// A product's rows are the axes that only its first factor has, and its columns the second's.
#include "fusec/Graph/Product.h"

#include <algorithm>

namespace fusec {
namespace {

constexpr int64_t longestUnrolledRow = 8, largestUnrolledWindow = 27;
/// From here on a window has a schedule of its own, in which a thread's results share their loads.
constexpr double reuseWorthRegisters = 4;
/// With fewer, tiles would be mostly zeros.
constexpr double leastChannels = 8;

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

/// Whether each element of either factor meets so many of the other that tiles would reuse it.
bool multipliesMatrices(const Graph &graph, const Node &node) {
  const Node &terms = graph[node.operands[0]];
  if (!computes(terms, ScalarOp::Mul))
    return false;
  const Value a = viewBehind(graph, terms.operands[0]), b = viewBehind(graph, terms.operands[1]);
  const prim::Reduce &reduce = *node.as<prim::Reduce>();
  return a && b && ownRows(graph[a], graph[b], reduce).max > longestUnrolledRow &&
         ownRows(graph[b], graph[a], reduce).max > longestUnrolledRow;
}

/// At the hints: the terms of a reduction at each tap of its window.
double channelsUnder(const Graph &graph, const Node &reduction, const GraphWindow &window) {
  std::set<int> sliding;
  for (int axis : window.spatialAxes)
    sliding.merge(axesIn(window.place[axis]));
  Shape channels;
  for (int axis : reduction.as<prim::Reduce>()->axes)
    if (!sliding.contains(axis))
      channels.push_back(graph.shape(reduction.operands[0])[axis]);
  return typicalElements(channels);
}

/// Whether `words` are integers that each hold several elements of `factor`.
bool isPacked(const Graph &graph, Value words, Value factor) {
  return isInteger(graph.type(words)) &&
         atHints(product(graph.shape(words)) * byteSize(graph.type(words))) <=
             atHints(product(graph.shape(factor)));
}

} // namespace

std::optional<int64_t> unrolledLength(const Graph &graph, const Node &node) {
  const auto &axes = node.as<prim::Reduce>()->axes;
  const Shape &shape = graph.shape(node.operands[0]);
  Expr length = 1;
  for (int axis : axes)
    length = length * shape[axis];
  const std::optional<int64_t> count = length.constant();
  if (count.value_or(Interval::infinity) <= longestUnrolledRow)
    return count;
  const auto spans = std::ranges::count_if(axes, [&](int axis) { return shape[axis] != 1; });
  if (spans < 2 || !count || *count > largestUnrolledWindow || multipliesMatrices(graph, node))
    return std::nullopt;
  // Results that share a thread share its weights too.
  const double reuse = windowReuse(graph, node);
  const bool hasWeights = computes(graph[node.operands[0]], ScalarOp::Mul);
  return reuse >= reuseWorthRegisters || (hasWeights && reuse > 1) ? std::nullopt : count;
}

std::set<int> axesUsed(const Node &view) {
  std::set<int> axes;
  for (const Expr &coordinate : view.as<prim::Reindex>()->source)
    axes.merge(axesIn(coordinate));
  return axes;
}

Value viewBehind(const Graph &graph, Value value) {
  if (computes(graph[value], ScalarOp::Convert) && graph.type(value) == DType::F32 &&
      isNarrowFloat(graph.type(graph[value].operands[0])))
    value = graph[value].operands[0];
  const auto *view = graph[value].as<prim::Reindex>();
  return view && !view->isPartial && graph[value].operands.size() == 1 ? value : Value();
}

bool expectsLibrary(DType factorType, const Options &options) {
  return isFloat(factorType) && options.libraries != Libraries::Never &&
         (options.libraries == Libraries::Always || !isNarrowFloat(factorType));
}

std::optional<std::vector<Value>> findCodes(const Graph &graph, Value factor) {
  constexpr int mostNodes = 32;
  std::vector<Value> codes, open{factor};
  auto isLarge = [&, all = atHints(product(graph.shape(factor)))](Value value) {
    return atHints(product(graph.shape(value))) > all / 16;
  };
  for (int visited = 0; !open.empty(); ++visited) {
    const Value value = open.back();
    open.pop_back();
    const Node &node = graph[value];
    const auto *view = node.as<prim::Reindex>();
    if (visited == mostNodes || (view && view->inSlabs))
      return std::nullopt;
    if (node.as<prim::Index>() || !isLarge(value))
      continue;
    const bool quantizes = byteSize(graph.type(value)) == 1 && !view && !node.operands.empty() &&
                           byteSize(graph.type(node.operands.back())) > 1 &&
                           isFloat(graph.type(node.operands.back()));
    if (!quantizes && (view || node.as<prim::Pointwise>()))
      open.insert(open.end(), node.operands.begin(), node.operands.end());
    else if (byteSize(graph.type(value)) == 1 || isPacked(graph, value, factor))
      codes.push_back(value);
    else
      return std::nullopt;
  }
  return codes.empty() ? std::nullopt : std::optional(codes);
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
  std::set<int> batch;
  for (int axis : axesUsed(graph[a]))
    if (axesUsed(graph[b]).contains(axis) && std::ranges::count(reduce->axes, axis) == 0)
      batch.insert(axis);
  product.isBatched = !batch.empty();
  for (GraphProduct::Factor &factor : product.factors)
    factor.window = findPaddedWindow(graph, node, factor.view, batch);
  DType type = graph.type(a);
  // Tensor cores pay from a few rows on, but a batch of those is better left to fuse freely.
  // A window over several channels reads each input many times, which only tiles make cheap.
  const bool convolves = std::ranges::any_of(product.factors, [&](const auto &factor) {
    return factor.window && channelsUnder(graph, node, *factor.window) >= leastChannels;
  });
  const int few = convolves || (isNarrowFloat(type) && !product.isBatched) ? 1 : options.fewRows;
  if (std::min(rows.max, columns.max) > few && std::max(rows.max, columns.max) > options.fewRows &&
      type == graph.type(b) && type != DType::Bool)
    product.factorType = isNarrowFloat(type) && byteSize(type) == 1 ? DType::BF16 : type;
  return product;
}

} // namespace fusec
