// Operands at one index share their inlined nodes. Each view has a copy of its own.
#include "InliningCost.h"

#include "fusec/Fusion/Form.h"
#include "fusec/Graph/Product.h"

#include <algorithm>

namespace fusec {
namespace {

/// These bound the size of a nest before fusion, and with it the time of every walk over one.
constexpr size_t mostNodes = 192;
constexpr double mostCopies = 2048;
constexpr int mostOffsetAtoms = 128;
constexpr int64_t largestCoefficient = int64_t{1} << 48;

/// A thread loads all terms of its points at once.
constexpr int64_t mostTerms = 32;

constexpr double loadInstructions = 2;

int atomCount(const Expr &expr) {
  int count = 0;
  forEachAtom(expr, [&](const AtomRef &atom) { count += atom->hasIndices; });
  return count;
}

bool hasLargeCoefficient(const Expr &expr) {
  return std::ranges::any_of(expr.terms(), [](const Term &term) {
    return std::abs(term.coefficient) > largestCoefficient ||
           std::ranges::any_of(term.factors, [](const AtomRef &atom) {
             return atom->hasIndices && std::ranges::any_of(atom->operands, hasLargeCoefficient);
           });
  });
}

/// The nodes that are computed at the same index as `number`, itself included.
std::set<int> atSameIndex(const Graph &graph, int number, std::span<const InliningCost> costs) {
  std::set<int> found{number};
  for (std::vector open{number}; !open.empty();) {
    const Node &node = graph.nodes[open.back()];
    const bool isStored = open.back() != number && costs[open.back()].cone.size() == 1;
    open.pop_back();
    if (!isStored && node.as<prim::Pointwise>())
      for (Value operand : node.operands)
        if (found.insert(operand.node).second)
          open.push_back(operand.node);
  }
  return found;
}

double countInstructions(const Graph &graph, int number, std::span<const InliningCost> costs) {
  const Node &node = graph.nodes[number];
  double instructions = 0;
  if (node.as<prim::Pointwise>()) {
    for (int inner : atSameIndex(graph, number, costs)) {
      const auto *op = graph.nodes[inner].as<prim::Pointwise>();
      const bool isComputed = op && (inner == number || costs[inner].cone.size() > 1);
      if (!graph.nodes[inner].shape.empty())
        instructions += isComputed ? info(op->op).cost : costs[inner].instructions;
    }
    return instructions;
  }
  for (Value operand : node.operands)
    instructions += costs[operand.node].instructions;
  if (const auto *view = node.as<prim::Reindex>()) {
    for (const Expr &coordinate : view->source)
      instructions += indexInstructions(coordinate);
    // A thread's points share what is broadcast.
    return broadcasts(node) ? instructions / 4 : instructions;
  }
  if (node.as<prim::Reduce>())
    return (instructions + 1) * static_cast<double>(unrolledLength(graph, node).value_or(1));
  return instructions + 1;
}

void composeOffset(InliningCost &cost, const Node &node) {
  if (const auto *view = node.as<prim::Reindex>()) {
    cost.offset = substitute(cost.offset, axisFamily, view->source);
  } else if (const auto *reduce = node.as<prim::Reduce>()) {
    Coordinates first = axisIndices(node.shape);
    for (int axis : reduce->axes)
      first.insert(first.begin() + axis, 0);
    cost.offset = substitute(cost.offset, axisFamily, first);
  } else {
    return;
  }
  cost.hasLongOffset = atomCount(cost.offset) > mostOffsetAtoms || hasLargeCoefficient(cost.offset);
}

} // namespace

InliningCost InliningCost::ofStored(const Graph &graph, int number) {
  const Shape &shape = graph.nodes[number].shape;
  Expr offset = 0;
  for (const Expr &axis : axisIndices(shape))
    offset = offset + axis;
  return {.cone = {number}, .instructions = loadInstructions, .offset = offset};
}

InliningCost InliningCost::ofInlined(const Graph &graph, int number,
                                     std::span<const InliningCost> costs) {
  const Node &node = graph.nodes[number];
  InliningCost cost{.instructions = countInstructions(graph, number, costs),
                    .isRepetition = !node.as<prim::Reduce>()};
  std::set<int> cone{number};
  double copies = 0;
  for (Value operand : node.operands) {
    const InliningCost &part = costs[operand.node];
    cone.insert(part.cone.begin(), part.cone.end());
    copies =
        graph[operand].as<prim::Reindex>() ? copies + part.copies : std::max(copies, part.copies);
    cost.isRepetition &= part.isRepetition || graph.shape(operand).empty();
    const bool isSource = !node.as<prim::Reindex>() || operand == node.operands[0];
    if (isSource && !broadcasts(node))
      cost.terms = std::max(cost.terms, part.terms);
    if (isSource && atomCount(part.offset) > atomCount(cost.offset))
      cost.offset = part.offset;
  }
  if (node.as<prim::Reindex>())
    cost.isRepetition |= growthOf(graph, node) >= 2;
  cost.cone.assign(cone.begin(), cone.end());
  const int64_t repeats = node.as<prim::Reduce>() ? unrolledLength(graph, node).value_or(1) : 1;
  cost.copies = 1 + copies * static_cast<double>(repeats);
  cost.terms *= repeats;
  composeOffset(cost, node);
  return cost;
}

bool InliningCost::isExcessive() const {
  return cone.size() > mostNodes || copies > mostCopies || terms > mostTerms || hasLongOffset;
}

double growthOf(const Graph &graph, const Node &view) {
  return typicalElements(view.shape) / typicalElements(graph.shape(view.operands[0]));
}

bool broadcasts(const Node &node) {
  return node.as<prim::Reindex>() &&
         std::ssize(axesUsed(node)) <
             std::ranges::count_if(node.shape, [](const Expr &size) { return size != 1; });
}

bool widensOperand(const Graph &graph, const Node &node) {
  const auto *pointwise = node.as<prim::Pointwise>();
  return pointwise && pointwise->op == ScalarOp::Convert &&
         byteSize(node.types[0]) > byteSize(graph.type(node.operands[0]));
}

std::vector<double> countEvaluations(const Graph &graph) {
  std::vector<double> inPlace(graph.nodes.size()), total(graph.nodes.size());
  for (size_t number = graph.nodes.size(); number-- > 0;) {
    const Node &node = graph.nodes[number];
    total[number] += inPlace[number];
    const double own = total[number] > 0 ? total[number] : 1;
    for (const Value &operand : node.operands) {
      if (!node.as<prim::Reindex>() || &operand != node.operands.data()) {
        inPlace[operand.node] =
            std::max(inPlace[operand.node], widensOperand(graph, node) ? own : 1.0);
        continue;
      }
      Shape used;
      for (int axis : axesUsed(node))
        used.push_back(node.shape[axis]);
      // The part of a partial view that lies outside its source is not computed.
      const double growth = typicalElements(used) / typicalElements(graph.shape(operand));
      const bool onlyPads =
          node.as<prim::Reindex>()->isPartial && node.shape.size() == graph.shape(operand).size();
      total[operand.node] += own * (onlyPads ? std::min(growth, 1.0) : growth);
    }
  }
  return total;
}

std::vector<double> measureBroadcasts(const Graph &graph) {
  std::vector<double> growth(graph.nodes.size(), 1);
  for (size_t number = graph.nodes.size(); number-- > 0;) {
    const Node &node = graph.nodes[number];
    if (!node.as<prim::Reindex>() && !widensOperand(graph, node))
      continue;
    const double own = growthOf(graph, node);
    if (double &most = growth[node.operands[0].node]; own == 1 || broadcasts(node))
      most = std::max(most, own * growth[number]);
  }
  return growth;
}

bool isCheaperToStore(const Node &node, const InliningCost &cost, double evaluations) {
  // With fewer elements than the GPU has threads, one thread's time decides.
  constexpr double residentThreads = typicalMultiprocessors * 2048;
  const double elements = std::max(typicalElements(node.shape), residentThreads);
  const double bytes = 2 * elements * byteSize(node.types[0]);
  const Cost inlined{bytes, evaluations * cost.instructions * elements};
  const Cost stored{bytes, cost.instructions * elements};
  const Cost loaded{bytes, evaluations * loadInstructions * elements};
  return inlined.microseconds() > stored.microseconds() + loaded.microseconds();
}

bool isCheaperToBroadcastStored(const Node &node, const InliningCost &cost, double growth) {
  const double elements = typicalElements(node.shape);
  const double bytes = 2 * elements * byteSize(node.types[0]);
  // The layouts are not chosen yet, so a thread's points may share nothing.
  const Cost inlined{growth * bytes, growth * elements * cost.instructions};
  const Cost stored{bytes, elements * cost.instructions}, loaded{growth * bytes};
  return inlined.microseconds() > stored.microseconds() + loaded.microseconds();
}

} // namespace fusec
