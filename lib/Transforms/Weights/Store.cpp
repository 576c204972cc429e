// Chooses the fixed values to store. Storing must not make a launch read much more than it would
// have, so broadcasts, masks and unpacked weights are still computed where they are used.
#include "../Views.h"
#include "Editor.h"
#include "Fixed.h"
#include "Steps.h"

#include "fusec/Graph/Product.h"

#include <algorithm>

namespace fusec {
namespace {

/// Leaves room for padding.
constexpr double allowedGrowth = 1.25;
/// A product with many rows reads its factors again and again, so they may be stored widened.
constexpr double allowedGrowthOfFactors = 2 * allowedGrowth;
constexpr double mostTableBytes = 64 << 20;

class Storer {
public:
  Storer(Graph &graph, PreparedTensors &prepared, const Options &options)
      : graph(graph), prepared(prepared), editor(graph), fixed(findFixed(graph)),
        products(findWeightProducts(graph, fixed, options)), isWanted(graph.nodes.size()) {
    for (const WeightProduct &product : products)
      if (product.hasManyRows)
        reusedFactors.insert(product.weight);
  }

  void run() && {
    repackFactors();
    forEachResult(graph, [&](Value result) { want(result); });
    for (size_t number = isWanted.size(); number-- > 0;)
      if (isWanted[number] && !repacked.contains({static_cast<int>(number)}))
        for (Value operand : std::vector(graph.nodes[number].operands))
          want(operand);
    std::move(editor).finish();
  }

private:
  /// Whether a value with the sources of `value`, and `bytes` bytes, is not too large to store.
  bool fits(Value value, double bytes) const {
    const Fixed &made = fixed[value.node].value();
    if (made.isCostly && made.sourceBytes <= smallSourceBytes && isFloat(graph.type(value)))
      return bytes <= mostTableBytes;
    const double growth = reusedFactors.contains(value) ? allowedGrowthOfFactors : allowedGrowth;
    return !made.isQuantized && !made.sources.empty() &&
           bytes <= std::max(growth * made.sourceBytes, smallSourceBytes);
  }

  bool isWorthStoring(Value value) const {
    const Node &node = graph[value];
    if (node.as<prim::Input>())
      return true;
    const bool isFree = (node.as<prim::Reindex>() && node.operands.size() == 1) ||
                        (widens(graph, node) && !reusedFactors.contains(value));
    const double bytes = bytesOf(graph, value);
    return fixed[value.node]->isComputed && !isFree && bytes > 0 && fits(value, bytes);
  }

  Value store(Value value) {
    const Value common = prepared.share(graph, value, shared);
    auto [entry, isNew] = inputs.emplace(common, Value());
    if (isNew)
      entry->second = editor.input(prepared.prepare(common, graph));
    return entry->second;
  }

  void want(Value value) {
    if (fixed[value.node] && !repacked.contains(value) && isWorthStoring(value))
      editor.replace(value, store(value));
    else if (!repacked.contains(value) && !storeAsViewed(value))
      isWanted[value.node] = true;
  }

  /// A table that is seen through one view, as an attention's bias is, gets that view's order.
  /// A product's factor has the order that the product reads best.
  bool storeAsViewed(Value value) {
    const Node node = graph[value];
    const auto *view = node.as<prim::Reindex>();
    if (!view || view->isPartial || node.operands.size() > 1 ||
        std::ranges::count(products, value, &WeightProduct::weightView) > 0)
      return false;
    const Value table = node.operands[0];
    if (!fixed[table.node] || graph[table].as<prim::Input>() ||
        editor.users[table.node].size() > 1 || !isWorthStoring(table))
      return false;
    Shape shape;
    Coordinates used, renumbered(node.shape.size());
    for (int axis : axesUsed(node)) {
      shape.push_back(node.shape[axis]);
      used.push_back(axisIndices(node.shape)[axis]);
      renumbered[axis] = axisIndices(shape).back();
    }
    const Coordinates map = compose(view->source, renumbered);
    const Expr offset = linearize(map, graph.shape(table));
    if (product(shape) != product(graph.shape(table)) || offset.hasSymbols() ||
        offset == linearize(axisIndices(shape), shape))
      return false;
    editor.origin = node.origin;
    const Value stored = store(editor.view(table, shape, map));
    repacked.insert(value);
    editor.replace(value, editor.view(stored, node.shape, used));
    return true;
  }

  /// A transposed matrix can be read as it is, which is better than holding it twice.
  void repackFactors() {
    std::set<int> transposedViews;
    for (const WeightProduct &product : products)
      if (!product.packedStart(graph))
        transposedViews.insert(product.weightView.node);
    for (const WeightProduct &product : products) {
      const bool isShared = !std::ranges::all_of(editor.users[product.weight.node], [&](int user) {
        return transposedViews.contains(user);
      });
      if (product.packedStart(graph) || (isShared && product.packedStart(graph, true)))
        continue;
      editor.origin = graph[product.weightView].origin;
      const Value packed = packedWeight(editor, product);
      if (!fits(product.weight, bytesOf(graph, packed)))
        continue;
      const Value stored = store(packed);
      repacked.insert(product.weightView);
      editor.replace(product.weightView, editor.view(stored, graph.shape(product.weightView),
                                                     product.packedPlace(graph)));
    }
  }

  Graph &graph;
  PreparedTensors &prepared;
  Editor editor;
  const std::vector<std::optional<Fixed>> fixed;
  const std::vector<WeightProduct> products;
  std::set<Value> reusedFactors, repacked;
  std::vector<bool> isWanted; ///< Whether the entry itself computes the node.
  std::map<int, Value> shared;
  std::map<Value, Value> inputs; ///< By the shared value.
};

} // namespace

void storeFixedValues(Graph &graph, PreparedTensors &prepared, const Options &options) {
  Storer(graph, prepared, options).run();
}

} // namespace fusec
