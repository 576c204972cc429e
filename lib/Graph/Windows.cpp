// A window slides where one coordinate has both a kept and a reduced axis, and repeats its values.
#include "fusec/Graph/Windows.h"

#include <algorithm>

namespace fusec {
namespace {

/// No op puts more nodes between its reduction and its window.
constexpr int deepestSearch = 6;

bool isZero(const Graph &graph, Value value) {
  const Node &node = graph[value];
  if (node.as<prim::Reindex>())
    return isZero(graph, node.operands[0]);
  return node.as<prim::Constant>() && node.as<prim::Constant>()->value.bits == 0;
}

/// The view that `value` pads with zeros, or else `value`.
Value unpadded(const Graph &graph, Value value) {
  const Node &node = graph[value];
  const auto *pointwise = node.as<prim::Pointwise>();
  const bool pads = pointwise && pointwise->op == ScalarOp::Select &&
                    graph[node.operands[0]].as<prim::Index>() && isZero(graph, node.operands[2]) &&
                    graph[node.operands[1]].as<prim::Reindex>();
  return pads ? node.operands[1] : value;
}

bool isLinear(const Expr &coordinate) {
  bool isPlain = true;
  forEachAtom(coordinate, [&](const AtomRef &atom) {
    isPlain &= !atom->hasIndices || atom->kind == AtomKind::Index;
  });
  return isPlain;
}

class WindowFinder {
public:
  WindowFinder(const Graph &graph, const Node &reduction, std::set<int> shared)
      : graph(graph), reduced(reduction.as<prim::Reduce>()->axes),
        terms(graph.shape(reduction.operands[0])), shared(std::move(shared)) {}

  GraphWindow start(Value operand) const { return {operand, axisIndices(terms)}; }

  /// Moves behind the view that the image is, if it reads no indices.
  bool enterView(GraphWindow &window) const {
    const Node &node = graph[window.image];
    const auto *view = node.as<prim::Reindex>();
    if (!view || view->inSlabs || node.operands.size() > 1)
      return false;
    GraphWindow behind{node.operands[0]};
    for (const Expr &coordinate : view->source) {
      behind.place.push_back(substitute(coordinate, axisFamily, window.place));
      if (slides(behind.place.back()))
        behind.spatialAxes.push_back(static_cast<int>(behind.place.size()) - 1);
    }
    window = std::move(behind);
    return true;
  }

  double reuse(GraphWindow window, int depth) const {
    const Node &node = graph[window.image];
    if (!window.spatialAxes.empty()) {
      double values = 1;
      for (int axis : window.spatialAxes)
        values *= valuesOf(window.place[axis]) / pointsOf(axesIn(window.place[axis]));
      std::set<int> used;
      for (const Expr &coordinate : window.place)
        used.merge(axesIn(coordinate));
      return typicalElements(terms) / (values * pointsOf(used));
    }
    if (depth == 0 || node.shape.empty())
      return 1;
    if (enterView(window))
      return reuse(window, depth - 1);
    double most = 1;
    if (node.as<prim::Pointwise>())
      for (Value operand : node.operands)
        most = std::max(most, reuse({operand, window.place}, depth - 1));
    return most;
  }

private:
  double pointsOf(const std::set<int> &axes) const {
    double points = 1;
    for (int axis : axes)
      points *= typicalElements({&terms[axis], 1});
    return points;
  }

  static double valuesOf(const Expr &coordinate) {
    const auto span = static_cast<double>(
        atHints(maximumOverIndices(coordinate) + maximumOverIndices(-coordinate)));
    const int64_t grain = std::max<int64_t>(coordinate.withConstantTerm(0).knownDivisor(), 1);
    return std::max(span / static_cast<double>(grain), 0.0) + 1;
  }

  bool slides(const Expr &coordinate) const {
    const std::set<int> axes = axesIn(coordinate);
    auto isReduced = [&](int axis) { return std::ranges::count(reduced, axis) > 0; };
    auto isOwn = [&](int axis) { return !isReduced(axis) && !shared.contains(axis); };
    return std::ranges::any_of(axes, isReduced) && std::ranges::any_of(axes, isOwn) &&
           valuesOf(coordinate) < pointsOf(axes);
  }

  const Graph &graph;
  const std::vector<int> &reduced;
  const Shape &terms;
  std::set<int> shared;
};

} // namespace

std::set<int> axesIn(const Expr &coordinate) {
  std::set<int> axes;
  forEachAtom(coordinate, [&](const AtomRef &atom) {
    if (atom->family == axisFamily)
      axes.insert(atom->number);
  });
  return axes;
}

double typicalElements(std::span<const Expr> shape) {
  double count = 1;
  for (const Expr &extent : shape)
    count *= static_cast<double>(std::max<int64_t>(atHints(extent), 1));
  return count;
}

std::optional<GraphWindow> findPaddedWindow(const Graph &graph, const Node &reduction, Value terms,
                                            const std::set<int> &shared) {
  const WindowFinder finder(graph, reduction, shared);
  GraphWindow window = finder.start(terms);
  std::optional<GraphWindow> found;
  for (int depth = 0; depth < deepestSearch; ++depth) {
    const Value view = unpadded(graph, window.image);
    const auto *map = graph[view].as<prim::Reindex>();
    if (!map || (map->isPartial && view == window.image))
      break;
    window.image = view;
    // Behind the window, a reshape or an upsampling is better stored.
    if ((found && !std::ranges::all_of(map->source, isLinear)) || !finder.enterView(window))
      break;
    if (!window.spatialAxes.empty())
      found = window;
  }
  return found;
}

double windowReuse(const Graph &graph, const Node &reduction) {
  const WindowFinder finder(graph, reduction, {});
  return finder.reuse(finder.start(reduction.operands[0]), deepestSearch);
}

} // namespace fusec
