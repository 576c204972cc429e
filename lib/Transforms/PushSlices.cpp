// Lowering reads through views, so pointwise work is only ever done where it is used. Reductions
// and sorts are stored whole. This pass moves a slice to before them: a backward walk finds the
// nodes of which all users want the same small region, and a forward walk computes just that.
#include "fusec/Transforms/Passes.h"

#include "Rebuilder.h"
#include "Views.h"

#include <algorithm>
#include <set>

namespace fusec {
namespace {

/// Some elements of a node: for each point of `shape`, the one at `source`.
struct Region {
  Shape shape;
  Coordinates source;
  bool operator==(const Region &) const = default;
};

/// A region that has no repeats along an axis, and the broadcast that gives the original from it.
struct Compact {
  Region region;
  Coordinates broadcast;
};

std::optional<Compact> compact(const Region &region, const Shape &whole) {
  std::set<int> used;
  for (const Expr &coordinate : region.source)
    forEachAtom(coordinate, [&](const AtomRef &atom) {
      if (atom->family == axisFamily)
        used.insert(atom->number);
    });
  Compact result;
  const Coordinates original = axisIndices(region.shape);
  Coordinates axes(original.size());
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    const Expr &extent = region.shape[axis];
    // An empty region may have coordinates outside the node, as the last of no elements has.
    bool guards = extent.range().min < 1 && !always(contains(whole, region.source));
    if (!used.contains(axis) && !guards)
      continue;
    if (!used.contains(axis) && extent.range().max > 1)
      return std::nullopt;
    axes[axis] = Expr::index(axisFamily, static_cast<int>(result.broadcast.size()), extent);
    result.region.shape.push_back(extent);
    result.broadcast.push_back(original[axis]);
  }
  result.region.source = compose(region.source, axes);
  return result;
}

/// At the hints, where a hint of 1 counts as 2: it would hide what a slice saves at other sizes.
double typicalCount(const Shape &shape) {
  double count = 1;
  for (const Expr &extent : shape)
    count *= static_cast<double>(atHints(substitute(extent, [](const Atom &atom) {
      return atom.kind == AtomKind::Symbol && typicalValue(atom.symbol) < 2
                 ? std::optional<Expr>(std::min<int64_t>(2, atom.range.max))
                 : std::nullopt;
    })));
  return count;
}

/// The region of a node's operands that gives `region` of the node. Reduced axes come last.
Region ofOperands(const Graph &graph, const Node &node, Region region) {
  if (const auto *reduce = node.as<prim::Reduce>()) {
    for (int axis : reduce->axes) {
      const Expr &extent = graph.shape(node.operands[0])[axis];
      region.source.insert(region.source.begin() + axis,
                           Expr::index(axisFamily, static_cast<int>(region.shape.size()), extent));
      region.shape.push_back(extent);
    }
  }
  return region;
}

/// Whether an operand is read at the node's own points. A gather's source is not.
bool followsRegion(const Graph &graph, const Node &node, size_t operand) {
  return node.as<prim::Reindex>() ? operand > 0 : !graph.shape(node.operands[operand]).empty();
}

class SlicePusher {
public:
  explicit SlicePusher(Graph &graph) : graph(graph), facts(graph.nodes.size()) {}

  /// Whether it changed anything.
  bool run() {
    findReadersOfSlabs();
    findRegions();
    if (!findSavings())
      return false;
    Rebuilder::rebuild(graph, [&](Rebuilder &rebuilt, int number, Node node) {
      Facts &own = facts[number];
      const Node &old = graph.nodes[number];
      if (own.region)
        own.part = computePart(rebuilt, old, *own.region);
      own.whole = own.isWhole && plainView(old) && facts[old.operands[0].node].saves
                      ? read(rebuilt, {number}, {old.shape, axisIndices(old.shape)}, old.origin)
                      : rebuilt.add(std::move(node));
      return own.whole;
    });
    return true;
  }

private:
  struct Facts {
    bool readsSlabs = false;
    bool isWhole = false;         ///< Some user needs all of it, or users disagree.
    std::optional<Region> region; ///< All that is needed, unless it is whole.
    bool saves = false;           ///< Computing only the region shrinks a reduction or sort.
    Value whole, part;            ///< In the new graph.
  };

  /// Where a region of a value lies behind a view, and behind the cast of one. Each user gets its
  /// own copy of these two, which keeps a matrix product in the form that lowering looks for.
  struct Source {
    Value value;
    Region region;
    const Node *cast = nullptr;
  };

  Source sourceOf(Value value, const Region &region) const {
    const auto *pointwise = graph[value].as<prim::Pointwise>();
    const Node *cast = pointwise && pointwise->op == ScalarOp::Convert ? &graph[value] : nullptr;
    const Node &view = graph[cast ? cast->operands[0] : value];
    if (const Coordinates *map = plainView(view))
      return {view.operands[0], {region.shape, compose(*map, region.source)}, cast};
    return {value, region};
  }

  /// Attention and convolution are recognized, and run a slab at a time, only as a whole.
  void findReadersOfSlabs() {
    for (size_t number = 0; number < facts.size(); ++number) {
      const Node &node = graph.nodes[number];
      const auto *view = node.as<prim::Reindex>();
      facts[number].readsSlabs =
          (view && view->inSlabs) || std::ranges::any_of(node.operands, [&](Value operand) {
            return facts[operand.node].readsSlabs && !graph[operand].as<prim::Reduce>();
          });
    }
  }

  void needWhole(Value value) { facts[value.node].isWhole = true; }

  void need(Value value, const Region &region) {
    Source source = sourceOf(value, region);
    Facts &needed = facts[source.value.node];
    const Shape &whole = graph.shape(source.value);
    if (needed.isWhole)
      return;
    std::optional<Compact> part = compact(source.region, whole);
    // A slice that saves less than half may cost more, by leaving a product with odd strides.
    if (!part || 2 * typicalCount(part->region.shape) > typicalCount(whole) ||
        !isModest(part->region.source) || part->region != needed.region.value_or(part->region))
      return needWhole(source.value);
    needed.region = std::move(part->region);
  }

  bool canComputePart(int number) const {
    const Node &node = graph.nodes[number];
    if (const auto *view = node.as<prim::Reindex>())
      return node.operands.size() > 1 && !view->isPartial && !view->inSlabs;
    return node.as<prim::Pointwise>() || (node.as<prim::Reduce>() && !facts[number].readsSlabs);
  }

  void findRegions() {
    forEachResult(graph, [&](Value result) { needWhole(result); });
    for (int number = static_cast<int>(facts.size()); number-- > 0;) {
      const Node &node = graph.nodes[number];
      Facts &own = facts[number];
      own.isWhole |= own.region && !canComputePart(number);
      if (own.isWhole) {
        own.region.reset();
        if (plainView(node))
          need({number}, {node.shape, axisIndices(node.shape)});
        else
          std::ranges::for_each(node.operands, [&](Value operand) { needWhole(operand); });
      } else if (own.region) {
        Region region = ofOperands(graph, node, *own.region);
        for (size_t i = 0; i < node.operands.size(); ++i)
          followsRegion(graph, node, i) ? need(node.operands[i], region)
                                        : needWhole(node.operands[i]);
      }
    }
  }

  bool findSavings() {
    for (size_t number = 0; number < facts.size(); ++number) {
      const Node &node = graph.nodes[number];
      Facts &own = facts[number];
      if (!own.region)
        continue;
      own.saves = node.as<prim::Reduce>() != nullptr;
      Region region = ofOperands(graph, node, *own.region);
      for (size_t i = 0; i < node.operands.size() && !own.saves; ++i) {
        if (followsRegion(graph, node, i)) {
          Value source = sourceOf(node.operands[i], region).value;
          own.saves = facts[source.node].saves || graph[source].as<prim::ArgSort>();
        }
      }
    }
    return std::ranges::any_of(facts, &Facts::saves);
  }

  static Value resultOf(Value replacement, Value old) {
    return {replacement.node, replacement.result + old.result};
  }

  /// The new graph's value for a region of the old graph's `value`.
  Value read(Rebuilder &rebuilt, Value value, const Region &region, int origin) const {
    Source source = sourceOf(value, region);
    const Facts &found = facts[source.value.node];
    Coordinates map = found.region ? compact(source.region, graph.shape(source.value))->broadcast
                                   : source.region.source;
    Value view = rebuilt.add({prim::Reindex{std::move(map)},
                              {resultOf(found.region ? found.part : found.whole, source.value)},
                              region.shape,
                              {graph.type(source.value)},
                              origin});
    if (!source.cast)
      return view;
    return rebuilt.add(
        {source.cast->primitive, {view}, region.shape, source.cast->types, source.cast->origin});
  }

  Value computePart(Rebuilder &rebuilt, const Node &old, const Region &region) const {
    Node node = old;
    node.shape = region.shape;
    const Region needed = ofOperands(graph, old, region);
    for (size_t i = 0; i < node.operands.size(); ++i) {
      Value &operand = node.operands[i];
      operand = followsRegion(graph, old, i) ? read(rebuilt, operand, needed, old.origin)
                                             : resultOf(facts[operand.node].whole, operand);
    }
    if (auto *reduce = std::get_if<prim::Reduce>(&node.primitive))
      for (size_t i = 0; i < reduce->axes.size(); ++i)
        reduce->axes[i] = static_cast<int>(region.shape.size() + i);
    if (auto *gather = std::get_if<prim::Reindex>(&node.primitive))
      gather->source = compose(gather->source, region.source);
    return rebuilt.add(std::move(node));
  }

  Graph &graph;
  std::vector<Facts> facts;
};

/// Makes a sort partial if its rows may be long and views read only their first few positions.
void shortenSorts(Graph &graph) {
  constexpr int64_t longestSortedWhole = 4096;
  std::vector<int64_t> lastRead(graph.nodes.size());
  forEachResult(graph, [&](Value result) { lastRead[result.node] = Interval::infinity; });
  for (const Node &node : graph.nodes) {
    const auto *view = node.as<prim::Reindex>();
    for (const Value &operand : node.operands) {
      bool isViewed =
          view && !view->isPartial && &operand == node.operands.data() && !view->source.empty();
      lastRead[operand.node] = std::max(
          lastRead[operand.node], isViewed ? view->source.back().range().max : Interval::infinity);
    }
  }
  for (size_t number = 0; number < graph.nodes.size(); ++number) {
    Node &node = graph.nodes[number];
    auto *sort = std::get_if<prim::ArgSort>(&node.primitive);
    if (sort && graph.type(node.operands[0]) == DType::I32 &&
        lastRead[number] < prim::maxPartialSort &&
        !always(le(node.shape.back(), longestSortedWhole))) {
      sort->isPartial = true;
      node.shape.back() = lastRead[number] + 1;
    }
  }
}

} // namespace

void pushSlices(Graph &graph) {
  if (SlicePusher(graph).run())
    simplify(graph);
  shortenSorts(graph);
}

} // namespace fusec
