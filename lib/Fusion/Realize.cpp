// Cheap values are recomputed by each user. A costly one is stored, until fusion joins its users.
#include "Realize.h"

#include <algorithm>
#include <set>

namespace fusec {
namespace {

/// Bounds the size of a nest before fusion, and with it the depth of every walk over one.
constexpr size_t maxInlinedNodes = 192;
constexpr double maxInlinedCopies = 2048;
constexpr int cheapInstructions = 48;
constexpr int cheapWhenBroadcast = 16;

double elementCount(const Shape &shape) {
  double count = 1;
  for (const Expr &extent : shape)
    count *= static_cast<double>(std::max<int64_t>(atHints(extent), 1));
  return count;
}

class Chooser {
public:
  Chooser(const Graph &graph, const Options &options)
      : graph(graph), options(options), lastUsers(graph.nodes.size()), realized(graph.nodes.size()),
        cones(graph.nodes.size()), copies(graph.nodes.size()), userCounts(graph.nodes.size()),
        reuse(graph.nodes.size(), 1) {}

  std::vector<bool> run() && {
    countUses();
    for (size_t number = 0; number < graph.nodes.size(); ++number)
      choose(static_cast<int>(number));
    return std::move(realized);
  }

private:
  void countUses() {
    for (Value output : graph.outputs)
      ++userCounts[output.node];
    for (const Update &update : graph.updates)
      ++userCounts[update.value.node];
    for (size_t number = graph.nodes.size(); number-- > 0;) {
      const Node &node = graph.nodes[number];
      std::set<int> operands;
      for (Value operand : node.operands)
        operands.insert(operand.node);
      for (int operand : operands)
        if (userCounts[operand]++ == 0)
          lastUsers[operand] = &node;
      if (std::optional<GraphProduct> product = findProduct(graph, node, options))
        noteProduct(*product, static_cast<int>(number));
      if (const auto *view = node.as<prim::Reindex>(); view && !factorViews.contains(int(number))) {
        int source = node.operands[0].node;
        double growth = elementCount(node.shape) / elementCount(graph.nodes[source].shape);
        if (!view->isPartial && isReadAlongLastAxis(*view, node.shape))
          reuse[source] = std::max(reuse[source], growth * reuse[number]);
      }
    }
  }

  /// A factor that meets few rows, such as packed weights, is computed where it is used.
  void noteProduct(const GraphProduct &product, int number) {
    for (const GraphProduct::Factor &factor : product.factors) {
      factorViews.insert(factor.view.node);
      if (factor.isReused)
        aroundProducts.insert(factor.source.node);
    }
    if (!product.libraryType)
      return;
    // The library can add a stored bias and round, so these get a nest that can join the product's.
    if (const Node *sum = soleUser(number, ScalarOp::Add)) {
      Value bias = viewBehind(graph, sum->operands[sum->operands[0].node == number ? 1 : 0]);
      if (bias && graph.shape(graph[bias].operands[0]).size() < sum->shape.size()) {
        aroundProducts.insert(graph[bias].operands[0].node);
        number = static_cast<int>(sum - graph.nodes.data());
      }
    }
    for (ScalarOp op : {ScalarOp::Narrow, ScalarOp::Convert})
      if (const Node *cast = soleUser(number, op); cast && cast->types[0] == product.libraryType)
        number = static_cast<int>(cast - graph.nodes.data());
    aroundProducts.insert(number);
  }

  const Node *soleUser(int number, ScalarOp op) const {
    const Node *user = userCounts[number] == 1 ? lastUsers[number] : nullptr;
    const auto *pointwise = user ? user->as<prim::Pointwise>() : nullptr;
    return pointwise && pointwise->op == op ? user : nullptr;
  }

  /// A value that is constant along the last axis costs little: a thread's lanes share it.
  static bool isReadAlongLastAxis(const prim::Reindex &view, const Shape &shape) {
    bool found = false;
    for (const Expr &coordinate : view.source)
      forEachAtom(coordinate, [&](const AtomRef &atom) {
        found |= atom->family == axisFamily && atom->number + 1 == static_cast<int>(shape.size());
      });
    return found;
  }

  bool mustRealize(const Node &node) const {
    if (node.as<prim::Reduce>())
      return !unrolledLength(graph, node);
    // Its copy of a stored reduction joins the reduction's nest, and so takes that tensor's place.
    if (isInSlabs(node))
      return graph[node.operands[0]].as<prim::Reduce>() && realized[node.operands[0].node];
    return node.as<prim::Input>() || node.as<prim::Data>() || node.as<prim::Scan>() ||
           node.as<prim::ArgSort>() || node.as<prim::Scatter>() || node.as<prim::Carried>() ||
           node.as<prim::Loop>() || node.as<prim::Final>();
  }

  /// The node and all that is inlined into it, down to realized nodes.
  void measureCone(int number) {
    const Node &node = graph.nodes[number];
    std::set<int> cone{number};
    double operandCopies = 0;
    for (Value operand : node.operands) {
      cone.insert(cones[operand.node].begin(), cones[operand.node].end());
      // Operands of one index share their inlined nodes; through views they may not.
      operandCopies = graph[operand].as<prim::Reindex>()
                          ? operandCopies + copies[operand.node]
                          : std::max(operandCopies, copies[operand.node]);
    }
    cones[number].assign(cone.begin(), cone.end());
    int64_t repeats = node.as<prim::Reduce>() ? unrolledLength(graph, node).value_or(1) : 1;
    copies[number] = 1 + operandCopies * static_cast<double>(repeats);
  }

  void realize(int number) {
    realized[number] = true;
    cones[number] = {number};
    copies[number] = 1;
  }

  bool isWorthStoring(int number) const {
    const Node &node = graph.nodes[number];
    // Storing the f32 beside a narrow float would double the bytes: its other side decides.
    const auto *pointwise = node.as<prim::Pointwise>();
    if (node.as<prim::Reindex>() ||
        (pointwise && pointwise->op == ScalarOp::Convert &&
         byteSize(node.types[0]) > byteSize(graph.type(node.operands[0]))))
      return false;
    int instructions = 0;
    int fullReads = 0;
    for (int inner : cones[number]) {
      const Node &part = graph.nodes[inner];
      if (realized[inner])
        fullReads += elementCount(part.shape) >= elementCount(node.shape);
      else if (const auto *op = part.as<prim::Pointwise>();
               op && elementCount(part.shape) >= elementCount(node.shape))
        instructions += info(op->op).cost;
    }
    if (reuse[number] >= 4 && instructions > cheapWhenBroadcast && !node.shape.empty())
      return true;
    return isShared(number) && (instructions > cheapInstructions || fullReads > 2);
  }

  bool isShared(int number) const {
    return userCounts[number] > 1 || sharedWhenWidened.contains(number);
  }

  void choose(int number) {
    const Node &node = graph.nodes[number];
    if (const auto *op = node.as<prim::Pointwise>();
        op && op->op == ScalarOp::Convert && userCounts[number] > 1) {
      int source = node.operands[0].node;
      sharedWhenWidened.insert(source);
      if (!realized[source] && isWorthStoring(source))
        realize(source);
    }
    measureCone(number);
    while (cones[number].size() > maxInlinedNodes || copies[number] > maxInlinedCopies) {
      auto largest = std::ranges::max_element(node.operands, {}, [&](Value operand) {
        return static_cast<double>(cones[operand.node].size()) + copies[operand.node];
      });
      if (realized[largest->node])
        break;
      realize(largest->node);
      measureCone(number);
    }
    if (mustRealize(node) || aroundProducts.contains(number) || isWorthStoring(number))
      realize(number);
  }

  const Graph &graph;
  const Options &options;
  std::vector<const Node *> lastUsers;
  std::vector<bool> realized;
  std::vector<std::vector<int>> cones;
  std::vector<double> copies; ///< An estimate of the ops that inlining the node makes.
  std::vector<int> userCounts;
  std::vector<double> reuse; ///< How often views read each element.
  std::set<int> sharedWhenWidened;
  std::set<int> factorViews;    ///< The broadcasts that matrix products multiply.
  std::set<int> aroundProducts; ///< Their operands and results that are to be stored.
};

} // namespace

bool isInSlabs(const Node &node) {
  const auto *view = node.as<prim::Reindex>();
  return view && view->inSlabs;
}

std::vector<bool> chooseRealized(const Graph &graph, const Options &options) {
  return Chooser(graph, options).run();
}

} // namespace fusec
