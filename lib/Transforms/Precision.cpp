// Where rounding may be skipped or approximated. Each choice is made once for a node, so that all
// kernels that recompute it get the same bits.
#include "fusec/Transforms/Passes.h"

#include "FactorScales.h"
#include "NormalCdf.h"
#include "Rebuilder.h"
#include "WidenedFactors.h"

#include "fusec/Graph/Loops.h"

#include <cmath>

namespace fusec {
namespace {

using enum ScalarOp;

/// What becomes of a value on its ways to the results.
struct Fate {
  bool isDecisive = false; ///< A last bit can flip a comparison or an integer.
  bool staysWide = false;  ///< It reaches a result of more than 16 bits.
  bool isSelected = false; ///< It is compared with a maximum of itself that has been rounded.

  bool hidesLastBits() const { return !isDecisive && !staysWide; }

  void operator|=(const Fate &other) {
    isDecisive |= other.isDecisive;
    staysWide |= other.staysWide;
    isSelected |= other.isSelected;
  }
  bool operator==(const Fate &) const = default;
};

/// Whether the node asks if a whole row is -inf, as attention does. No last bit changes that.
bool testsForEmptyRow(const Graph &graph, const Node &node) {
  const auto *pointwise = node.as<prim::Pointwise>();
  for (size_t side = 0; pointwise && pointwise->op == Eq && side < 2; ++side) {
    const auto *constant = graph[node.operands[side]].as<prim::Constant>();
    const Node *other = &graph[node.operands[1 - side]];
    if (other->as<prim::Reindex>())
      other = &graph[other->operands[0]];
    if (constant && constant->value == Literal::ofFloat(DType::F32, -INFINITY) &&
        other->as<prim::Reduce>())
      return true;
  }
  return false;
}

bool decides(const Node &node) {
  if (const auto *pointwise = node.as<prim::Pointwise>()) {
    ScalarOp op = pointwise->op;
    return !isFloat(node.types[0]) || op == Bitcast || op == Rem || op == NextAfter ||
           (op >= Floor && op <= RoundEven);
  }
  if (node.as<prim::Loop>() || node.as<prim::Assembly>())
    return true;
  if (const auto *call = node.as<prim::Call>())
    return std::holds_alternative<ExternFunction>(call->callee);
  return (node.as<prim::Reduce>() || node.as<prim::Scan>()) && !isFloat(node.types.back());
}

bool roundsExtreme(const Graph &graph, const Node &node) {
  const auto *cast = node.as<prim::Pointwise>();
  if (!cast || cast->op != Convert || !isNarrowFloat(node.types[0]))
    return false;
  const Node *source = &graph[node.operands[0]];
  if (source->as<prim::Reindex>())
    source = &graph[source->operands[0]];
  const auto *reduce = source->as<prim::Reduce>();
  return reduce && (reduce->combiner == Combiner::Max || reduce->combiner == Combiner::Min);
}

void passFatesToOperands(const Graph &graph, std::vector<Fate> &fates) {
  for (size_t number = fates.size(); number-- > 0;) {
    const Node &node = graph.nodes[number];
    Fate fate = fates[number];
    fate.isDecisive |= decides(node) && !testsForEmptyRow(graph, node);
    fate.isSelected = roundsExtreme(graph, node) ||
                      (fate.isSelected && !isNarrowFloat(node.types[0])) ||
                      (fate.isSelected && !node.as<prim::Pointwise>());
    for (Value operand : node.operands)
      fates[operand.node] |= fate;
  }
}

/// What befalls a carried value befalls the next one too. Gives whether that is news.
bool passFatesAroundLoops(const Graph &graph, std::vector<Fate> &fates) {
  bool changed = false;
  for (const Node &node : graph.nodes) {
    if (!isLoop(node))
      continue;
    const LoopOperands loop(node);
    for (size_t i = 0; i < loop.carried.size(); ++i) {
      Fate &next = fates[loop.next[i].node];
      const Fate before = next;
      next |= fates[loop.carried[i].node];
      changed |= next != before;
    }
  }
  return changed;
}

std::vector<Fate> traceFates(Graph &graph) {
  std::vector<Fate> fates(graph.nodes.size());
  forEachResult(graph, [&](Value result) {
    fates[result.node].staysWide |= byteSize(graph.type(result)) > 2;
  });
  passFatesToOperands(graph, fates);
  while (passFatesAroundLoops(graph, fates))
    passFatesToOperands(graph, fates);
  return fates;
}

bool canApproximate(const Node &node, ScalarOp op) {
  return node.types[0] == DType::F32 && (op == Div || op >= Reciprocal);
}

void chooseRounding(Graph &graph, const Options &options) {
  std::vector<Fate> fates = traceFates(graph);
  Rebuilder::rebuild(graph, [&](Rebuilder &rebuilt, int number, Node node) {
    auto *pointwise = std::get_if<prim::Pointwise>(&node.primitive);
    if (!pointwise)
      return rebuilt.add(std::move(node));
    const Fate &fate = fates[number];
    if (pointwise->op == Narrow &&
        (options.emulatePrecisionCasts || fate.isDecisive || fate.isSelected))
      pointwise->op = Convert;
    if (canApproximate(node, pointwise->op)) {
      if (options.fastMath)
        pointwise->accuracy = Accuracy::Fast;
      else if (fate.hidesLastBits() && pointwise->accuracy == Accuracy::Full)
        pointwise->accuracy = Accuracy::Relaxed;
    }
    if (pointwise->op == Div && pointwise->accuracy != Accuracy::Full) {
      auto divisor = rebuilt.known(node.operands[1]);
      if (divisor && std::isnormal(static_cast<float>(1 / divisor->toFloat()))) {
        *pointwise = {Mul};
        node.operands[1] =
            rebuilt.constant(Literal::ofFloat(node.types[0], 1 / divisor->toFloat()), node.origin);
      }
    }
    return rebuilt.add(std::move(node));
  });
}

/// A product fuses into a sum only if nothing else sees it, or two users would disagree on it.
class Contraction {
public:
  explicit Contraction(Graph &graph) : graph(graph), users(findUsers(graph)) {}

  void run() {
    Rebuilder::rebuild(graph, [&](Rebuilder &rebuilt, int number, Node node) {
      return rewrite(rebuilt, graph.nodes[number], std::move(node));
    });
  }

private:
  /// The product that `value` is, perhaps through a rounding that can be skipped.
  const Node *productBehind(Value value) const {
    if (const Node *widening = soleUse(graph, users, value, Convert))
      if (const Node *narrowing = soleUse(graph, users, widening->operands[0], Narrow);
          narrowing && graph.type(narrowing->operands[0]) == graph.type(value))
        value = narrowing->operands[0];
    return soleUse(graph, users, value, Mul);
  }

  Value rewrite(Rebuilder &rebuilt, const Node &old, Node node) const {
    const auto *sum = old.as<prim::Pointwise>();
    if (!sum || (sum->op != Add && sum->op != Sub) || !isFloat(old.types[0]))
      return rebuilt.add(std::move(node));
    for (size_t side = 0; side < 2; ++side) {
      const Node *product = productBehind(old.operands[side]);
      if (!product || product->shape != old.shape)
        continue;
      std::vector operands{rebuilt.replaced(product->operands[0]),
                           rebuilt.replaced(product->operands[1]), node.operands[1 - side]};
      if (sum->op == Sub) {
        Value &negated = operands[side == 0 ? 2 : 1];
        negated = rebuilt.add(
            {prim::Pointwise{Neg}, {negated}, rebuilt[negated].shape, old.types, old.origin});
      }
      return rebuilt.add({prim::Pointwise{Fma}, operands, old.shape, old.types, old.origin});
    }
    return rebuilt.add(std::move(node));
  }

  Graph &graph;
  Users users;
};

} // namespace

void choosePrecision(Graph &graph, const Options &options) {
  std::vector<bool> mayRelax;
  for (const Fate &fate : traceFates(graph))
    mayRelax.push_back(fate.hidesLastBits());
  narrowWidenedFactors(graph, mayRelax);
  chooseRounding(graph, options);
  moveScalesToSums(graph);
  shortenNormalCdfs(graph);
  Contraction(graph).run();
}

} // namespace fusec
