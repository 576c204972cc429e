// Cheap values are recomputed by each user. A costly one is stored, until fusion joins its users.
#include "Realize.h"

#include "InliningCost.h"

#include "fusec/Graph/Activation.h"

#include <algorithm>
#include <set>

namespace fusec {
namespace {

constexpr int cheapInstructions = 48;
constexpr int cheapWhenBroadcast = 16;
/// The source of such a broadcast adds next to nothing to its users' bytes.
constexpr double wideBroadcast = 32;

class Chooser {
public:
  Chooser(const Graph &graph, const Options &options)
      : graph(graph), options(options), realized(graph.nodes.size()), costs(graph.nodes.size()),
        reuse(graph.nodes.size(), 1), broadcastGrowth(measureBroadcasts(graph)),
        evaluations(countEvaluations(graph)), users(findUsers(graph)) {
    for (std::vector<int> &own : users)
      own.erase(std::ranges::unique(own).begin(), own.end());
  }

  std::vector<bool> run() && {
    noteUses();
    for (size_t number = 0; number < graph.nodes.size(); ++number)
      choose(static_cast<int>(number));
    return std::move(realized);
  }

private:
  void noteUses() {
    for (size_t number = graph.nodes.size(); number-- > 0;) {
      const Node &node = graph.nodes[number];
      if (std::ranges::any_of(users[number], [&](int user) {
            return user >= 0 &&
                   (broadcasts(graph.nodes[user]) ||
                    (statistics.contains(user) && !graph.nodes[user].as<prim::Reduce>()));
          }))
        statistics.insert(static_cast<int>(number));
      if (isShared(static_cast<int>(number)) && showsAllOfOperand(node))
        sharedIndirectly.insert(node.operands[0].node);
      if (std::optional<GraphProduct> product = findProduct(graph, node, options))
        noteProduct(*product, static_cast<int>(number));
      if (node.as<prim::Reduce>() && !unrolledLength(graph, node) && windowReuse(graph, node) > 1)
        noteWindow(static_cast<int>(number));
      if (const auto *view = node.as<prim::Reindex>(); view && !factorViews.contains(int(number))) {
        int source = node.operands[0].node;
        if (!view->isPartial && isReadAlongLastAxis(*view, node.shape))
          reuse[source] = std::max(reuse[source], growthOf(graph, node) * reuse[number]);
      }
    }
  }

  /// Such a node is never worth storing, so its users count as its operand's. Otherwise a residual
  /// stream that is reshaped after each sum would be summed anew by every layer.
  bool showsAllOfOperand(const Node &node) const {
    return widensOperand(graph, node) ||
           (node.as<prim::Reindex>() && node.operands.size() == 1 &&
            typicalElements(node.shape) >= typicalElements(graph.shape(node.operands[0])));
  }

  /// A factor that meets few rows, such as packed weights, is computed where it is used.
  void noteProduct(const GraphProduct &product, int number) {
    const bool isAttention =
        std::ranges::any_of(users[number],
                            [&](int user) { return user >= 0 && isInSlabs(graph.nodes[user]); }) ||
        isInSlabs(graph[product.factors[0].source]);
    for (const GraphProduct::Factor &factor : product.factors) {
      factorViews.insert(factor.view.node);
      if (factor.window && product.factorType)
        aroundProducts.insert(factor.window->image.node);
      // Attention reads a cache's pages in place for a few queries, and else copies them itself.
      else if (!factor.window && factor.isReused && !(isAttention && isGathered(factor.source)))
        noteReusedFactor(factor.source);
    }
    if (!product.factorType)
      return;
    // The result is rounded after its bias, whether the epilogue is fused or a library adds it.
    if (const Node *sum = soleUser(number, ScalarOp::Add)) {
      Value bias = viewBehind(graph, sum->operands[sum->operands[0].node == number ? 1 : 0]);
      if (bias && graph.shape(graph[bias].operands[0]).size() < sum->shape.size()) {
        aroundProducts.insert(graph[bias].operands[0].node);
        number = numberOf(*sum);
      }
    }
    number = afterRounding(number, *product.factorType);
    aroundProducts.insert(number);
    if (expectsLibrary(*product.factorType, options))
      return;
    noteResidual(number, *product.factorType);
    noteActivation(number);
  }

  /// Overlapping windows would each compute it again, whereas an epilogue does so once.
  void noteActivation(int result) {
    const Activation activation = activationOf(graph, users, {result});
    if (!activation.nodes.empty() && evaluations[activation.nodes.back()] > 1)
      aroundProducts.insert(activation.nodes.back());
  }

  /// Where its users cannot join a window's nest, it is the rounded result that should pass.
  void noteWindow(int number) {
    // Those of an average, and of a bias.
    for (ScalarOp step : {ScalarOp::Div, ScalarOp::Mul, ScalarOp::Add})
      if (const Node *user = soleUser(number, step))
        number = numberOf(*user);
    for (DType type : {DType::F16, DType::BF16})
      if (const int rounded = afterRounding(number, type); rounded != number)
        aroundProducts.insert(rounded);
  }

  /// A residual's sum is stored by the product, where its load is hidden, and not by the norm that
  /// follows, which then has one tensor less to read.
  void noteResidual(int result, DType type) {
    const Node *wide = soleUser(result, ScalarOp::Convert);
    const Node *sum = wide ? soleUser(numberOf(*wide), ScalarOp::Add) : nullptr;
    if (!sum || std::ranges::any_of(sum->operands, [&](Value term) {
          return graph.shape(term) != sum->shape || viewBehind(graph, term);
        }))
      return;
    if (const int rounded = afterRounding(numberOf(*sum), type); rounded != numberOf(*sum))
      aroundProducts.insert(rounded);
  }

  bool isGathered(Value value) const {
    const Node &node = graph[value];
    return node.as<prim::Reindex>() && (node.operands.size() > 1 || isGathered(node.operands[0]));
  }

  int numberOf(const Node &node) const { return static_cast<int>(&node - graph.nodes.data()); }

  int afterRounding(int number, DType type) const {
    for (ScalarOp op : {ScalarOp::Narrow, ScalarOp::Convert})
      if (const Node *cast = soleUser(number, op); cast && cast->types[0] == type)
        number = numberOf(*cast);
    return number;
  }

  /// A factor is stored, but one that is decoded from bytes stays as those bytes.
  void noteReusedFactor(Value factor) {
    const std::optional<std::vector<Value>> codes = findCodes(graph, factor);
    for (Value stored : codes.value_or(std::vector{factor}))
      aroundProducts.insert(stored.node);
  }

  const Node *soleUser(int number, ScalarOp op) const {
    const Node *user = users[number].size() == 1 && users[number][0] >= 0
                           ? &graph.nodes[users[number][0]]
                           : nullptr;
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
           node.as<prim::Loop>() || node.as<prim::Item>() || node.as<prim::CountedLoop>() ||
           node.as<prim::Final>() || node.as<prim::Call>() || node.as<prim::Result>();
  }

  void realize(int number) {
    realized[number] = true;
    costs[number] = InliningCost::ofStored(graph, number);
  }

  /// Stores the operand that adds most to the node's cost, or what that operand only repeats.
  bool storeLargestOperand(int number, bool forOffset) {
    const std::vector<Value> &operands = graph.nodes[number].operands;
    auto size = [&](Value operand) {
      const InliningCost &cost = costs[operand.node];
      return static_cast<double>(cost.cone.size()) + cost.copies;
    };
    if (operands.empty() || realized[number])
      return false;
    const bool isView = forOffset && graph.nodes[number].as<prim::Reindex>();
    const int largest = isView ? operands[0].node : std::ranges::max(operands, {}, size).node;
    if (realized[largest] || costs[largest].cone.size() == 1)
      return false;
    const bool isPassage =
        costs[largest].isRepetition || widensOperand(graph, graph.nodes[largest]);
    if (!isPassage)
      realize(largest);
    else if (!storeLargestOperand(largest, forOffset))
      return false;
    costs[number] = InliningCost::ofInlined(graph, number, costs);
    return true;
  }

  bool isWorthStoring(int number) const {
    const Node &node = graph.nodes[number];
    // Storing the f32 beside a narrow float would double the bytes: its other side decides.
    if (node.as<prim::Reindex>() || widensOperand(graph, node))
      return false;
    if (evaluations[number] > 1 && !node.shape.empty() && !costs[number].isRepetition &&
        isCheaperToStore(node, costs[number], evaluations[number]))
      return true;
    // Such as a gate for each channel, from a product so short that it is written out.
    // An integer is mostly a row's index, which the lanes do share.
    if (costs[number].terms > 1 && isFloat(node.types[0]) &&
        broadcastGrowth[number] >= wideBroadcast &&
        isCheaperToBroadcastStored(node, costs[number], broadcastGrowth[number]))
      return true;
    int instructions = 0;
    int fullReads = 0;
    for (int inner : costs[number].cone) {
      const Node &part = graph.nodes[inner];
      if (realized[inner])
        fullReads += typicalElements(part.shape) >= typicalElements(node.shape);
      else if (const auto *op = part.as<prim::Pointwise>();
               op && typicalElements(part.shape) >= typicalElements(node.shape))
        instructions += info(op->op).cost;
    }
    if (reuse[number] >= 4 && instructions > cheapWhenBroadcast && !node.shape.empty())
      return true;
    // A row's statistics come from elements that their users load anyway.
    const int64_t terms = statistics.contains(number) ? 1 : costs[number].terms;
    return isShared(number) && (instructions > cheapInstructions || fullReads * terms > 2);
  }

  bool isShared(int number) const {
    return users[number].size() > 1 || sharedIndirectly.contains(number);
  }

  void choose(int number) {
    const Node &node = graph.nodes[number];
    if (const auto *op = node.as<prim::Pointwise>();
        op && op->op == ScalarOp::Convert && users[number].size() > 1) {
      int source = node.operands[0].node;
      sharedIndirectly.insert(source);
      if (!realized[source] && isWorthStoring(source))
        realize(source);
    }
    costs[number] = InliningCost::ofInlined(graph, number, costs);
    while (costs[number].isExcessive() &&
           storeLargestOperand(number, costs[number].hasLongOffset)) {
    }
    if (mustRealize(node) || aroundProducts.contains(number) || isWorthStoring(number))
      realize(number);
  }

  const Graph &graph;
  const Options &options;
  std::vector<bool> realized;
  std::vector<InliningCost> costs;
  std::vector<double> reuse; ///< How often views that vary along the last axis read each element.
  std::vector<double> broadcastGrowth;
  std::vector<double> evaluations;
  Users users;                    ///< Each only once.
  std::set<int> sharedIndirectly; ///< Through a view or a cast that has several users.
  std::set<int> statistics;       ///< They go on to a broadcast, by pointwise ops and views.
  std::set<int> factorViews;      ///< The broadcasts that matrix products multiply.
  std::set<int> aroundProducts;   ///< Their operands and results that are to be stored.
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
