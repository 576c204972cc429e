// The weights of siblings, such as q, k and v, are placed one after another. Each stays whole
// within the joined matrix, so an entry that does not join them holds no second copy.
#include "Editor.h"
#include "Fixed.h"
#include "Steps.h"

#include "fusec/Graph/Activation.h"

#include <algorithm>
#include <utility>

namespace fusec {
namespace {

/// The library's fast kernels need rows of the result that are multiples of this.
constexpr int rowAlignmentBytes = 16;

/// A product with a whole packed matrix, and what the library can do after it.
struct Linear {
  const WeightProduct *product;
  int64_t columns = 0;
  Value bias;   ///< A whole prepared tensor, if any.
  Value result; ///< After the bias and any rounding.
  Activation activation{};
};

class Joiner {
public:
  Joiner(Graph &graph, PreparedTensors &prepared)
      : graph(graph), prepared(prepared), editor(graph) {}

  void run(const std::vector<WeightProduct> &products) && {
    std::map<Value, std::vector<std::vector<Linear>>> groupsByFactor;
    for (const WeightProduct &product : products) {
      const std::optional<Linear> linear = asLinear(product);
      if (!linear)
        continue;
      auto &groups = groupsByFactor[graph[product.otherView].operands[0]];
      const auto group = std::ranges::find_if(
          groups, [&](const std::vector<Linear> &others) { return areSiblings(*linear, others); });
      (group == groups.end() ? groups.emplace_back() : *group).push_back(*linear);
    }
    for (const auto &[factor, groups] : groupsByFactor)
      for (const std::vector<Linear> &group : groups)
        join(group);
    std::move(editor).finish();
  }

private:
  int keptAxis(const WeightProduct &product) const { return product.resultColumns(graph)[0]; }

  int tensorOf(Value input) const {
    return graph.interface.inputs[graph[input].as<prim::Input>()->index].prepared;
  }

  /// The prepared vector that `value` spreads over the rows of a product, if it does.
  Value biasBehind(Value value, const Linear &linear) const {
    const Value view = viewBehind(graph, value);
    const Value source = view ? graph[view].operands[0] : Value();
    if (!source || !graph[source].as<prim::Input>() || tensorOf(source) < 0 ||
        graph.type(source) != graph.type(linear.product->weight) ||
        product(graph.shape(source)) != linear.columns)
      return {};
    const Expr offset = linearize(graph[view].as<prim::Reindex>()->source, graph.shape(source));
    return offset == axisIndices(graph.shape(view))[keptAxis(*linear.product)] ? source : Value();
  }

  std::optional<Linear> asLinear(const WeightProduct &product) const {
    if (!graph[product.weight].as<prim::Input>() || !isFloat(graph.type(product.weight)) ||
        product.isBatched || product.columns.size() > 1 || product.packedStart(graph) != 0 ||
        fusec::product(product.packedShape(graph)) != fusec::product(graph.shape(product.weight)))
      return std::nullopt;
    Linear linear{&product, product.packedShape(graph)[0].constantTerm(), {}, {product.reduce}};
    int user = editor.soleUser(product.reduce);
    if (user >= 0 && applies(graph.nodes[user], ScalarOp::Add)) {
      const std::vector<Value> &terms = graph.nodes[user].operands;
      linear.bias = biasBehind(terms[terms[0] == linear.result ? 1 : 0], linear);
      if (linear.bias) {
        linear.result = {user};
        user = editor.soleUser(user);
      }
    }
    if (user >= 0 && applies(graph.nodes[user], ScalarOp::Narrow))
      linear.result = {user};
    linear.activation = product.isCall ? Activation{.operand = linear.result}
                                       : activationOf(graph, editor.users, linear.result);
    return linear;
  }

  /// The pointwise nodes that use a result, however indirectly.
  std::set<int> pointwiseUsers(Value result) const {
    std::set<int> users;
    for (std::vector<int> open{result.node}; !open.empty();) {
      const int number = open.back();
      open.pop_back();
      for (int user : editor.users[number])
        if (user >= 0 && graph.nodes[user].as<prim::Pointwise>() && users.insert(user).second)
          open.push_back(user);
    }
    return users;
  }

  /// Whether a pointwise op combines the two results, as in a gated MLP. Generated products fuse
  /// with that op, so joining them would cost a launch.
  bool fuseAsTheyAre(const Linear &a, const Linear &b) const {
    if (a.product->isCall)
      return false;
    const std::set<int> users = pointwiseUsers(a.result);
    return std::ranges::any_of(pointwiseUsers(b.result), [&](int n) { return users.contains(n); });
  }

  bool areSiblings(const Linear &linear, const std::vector<Linear> &others) const {
    const auto form = [&](const Linear &each) {
      const WeightProduct &product = *each.product;
      Shape terms = graph.shape(product.otherView);
      terms[product.columns[0]] = 0;
      return std::tuple(terms, graph[product.otherView].primitive,
                        graph.nodes[product.reduce].primitive, product.columns, product.depth,
                        graph.type(product.weight), graph.type(each.result));
    };
    return form(linear) == form(others[0]) &&
           std::ranges::none_of(others,
                                [&](const Linear &other) { return fuseAsTheyAre(linear, other); });
  }

  /// The members' weights or biases as one input, in rows of `width` elements.
  Value joined(const std::vector<Linear> &group, bool isBias, const Expr &width, int64_t rows) {
    const DType type = graph.type(group[0].product->weight);
    const int64_t rowBytes = width.constantTerm() * byteSize(type);
    std::vector<std::pair<int, int64_t>> parts;
    int64_t row = 0;
    for (const Linear &member : group) {
      if (const Value part = isBias ? member.bias : member.product->weight)
        parts.emplace_back(tensorOf(part), row * rowBytes);
      row += member.columns;
    }
    const std::optional<int> tensor = prepared.join(parts, rows * rowBytes);
    if (!tensor)
      return {};
    auto [entry, isNew] = inputs.emplace(*tensor, Value());
    if (isNew)
      entry->second =
          editor.input(prepared.inputFor(*tensor, type, isBias ? Shape{rows} : Shape{rows, width}));
    return entry->second;
  }

  void join(const std::vector<Linear> &group) {
    const WeightProduct &first = *group[0].product;
    const DType type = graph.type(first.weight);
    int64_t columns = 0;
    for (const Linear &member : group)
      columns += member.columns;
    const int64_t grain = isNarrowFloat(type) ? rowAlignmentBytes / byteSize(type) : 1;
    const int64_t padded = (columns + grain - 1) / grain * grain;
    const bool pads = first.isCall && padded != columns;
    if (group.size() == 1 && !pads)
      return;

    const Shape packed = first.packedShape(graph), depth(packed.begin() + 1, packed.end());
    const bool hasBias = std::ranges::any_of(group, [](const Linear &l) { return bool(l.bias); });
    editor.origin = graph.nodes[first.reduce].origin;
    const Value weights = joined(group, false, product(depth), padded);
    const Value bias = weights && hasBias ? joined(group, true, 1, padded) : Value();
    if (!weights || (hasBias && !bias))
      return;

    Shape terms = graph.shape(first.otherView);
    terms[first.columns[0]] = pads ? padded : columns;
    const Coordinates place = first.packedPlace(graph);
    const Value other = editor.view(graph[first.otherView].operands[0], terms,
                                    graph[first.otherView].as<prim::Reindex>()->source);
    const Value weight = editor.view(
        weights, terms,
        {axisIndices(terms)[first.columns[0]], linearize({place.begin() + 1, place.end()}, depth)});
    Value total = multiplyViews(editor, first, other, weight);
    const int axis = keptAxis(first);
    if (hasBias) {
      const Shape kept = graph.shape(total);
      const Value spread = editor.view(bias, kept, {axisIndices(kept)[axis]});
      total = editor.compute(ScalarOp::Add, {total, editor.cast(spread, graph.type(total))});
    }
    total = editor.cast(total, graph.type(group[0].result), ScalarOp::Narrow);
    total = activated(total, group, axis);

    int64_t start = 0;
    for (const Linear &member : group) {
      const Shape shape = graph.shape(member.result);
      Coordinates slice = axisIndices(shape);
      slice[axis] = slice[axis] + std::exchange(start, start + member.columns);
      Value part = editor.view(total, shape, slice);
      if (const Value view = member.activation.view)
        part = editor.add(graph[view].primitive, {part}, graph.shape(view), graph.type(part));
      editor.replace(member.activation.result(), part);
    }
  }

  /// The activation's pointwise nodes, on another tensor.
  Value apply(const Activation &activation, Value operand) {
    const Shape shape = graph.shape(operand);
    std::map<Value, Value> copies{{activation.input(), operand}};
    for (int number : activation.nodes) {
      Node node = graph.nodes[number];
      for (Value &value : node.operands)
        if (copies.contains(value))
          value = copies[value];
      const Value copy = editor.add(node.primitive, node.operands, shape, node.types[0]);
      graph.nodes[copy.node].origin = node.origin;
      copies[{number}] = copy;
    }
    return copies[activation.result()];
  }

  /// Each member's activation on its own columns. After a slice, it could not join the epilogue.
  Value activated(Value total, const std::vector<Linear> &group, int axis) {
    const Shape shape = graph.shape(total);
    Value all = apply(group[0].activation, total);
    int64_t start = group[0].columns;
    for (const Linear &member : std::span(group).subspan(1)) {
      const Expr isOwn = ge(axisIndices(shape)[axis], std::exchange(start, start + member.columns));
      if (const Value own = apply(member.activation, total); own != all)
        all = editor.add(prim::Pointwise{ScalarOp::Select},
                         {editor.add(prim::Index{isOwn}, {}, shape, DType::Bool), own, all}, shape,
                         graph.type(total));
    }
    return all;
  }

  Graph &graph;
  PreparedTensors &prepared;
  Editor editor;
  std::map<int, Value> inputs; ///< By the joined tensor.
};

} // namespace

void joinSiblings(Graph &graph, PreparedTensors &prepared, const Options &options) {
  const std::vector<WeightProduct> products = findWeightProducts(graph, findFixed(graph), options);
  Joiner(graph, prepared).run(products);
}

} // namespace fusec
