// (x W + b) * s + t becomes x (W s) + (b s + t), whose factors and bias are fixed.
#include "Editor.h"
#include "Fixed.h"
#include "Steps.h"
#include "fusec/Transforms/Passes.h"

#include <algorithm>
#include <utility>

namespace fusec {
namespace {

using enum ScalarOp;

/// A value that is `total * scale + shift`, where the total is the product's at `place`.
struct Affine {
  Value value;
  Coordinates place;
  Value scale, shift; ///< For each column; absent for 1 and 0.
  /// Whether it has a norm's form, with both a scale and a shift. A scale alone, such as a residual
  /// branch's, is not folded: it can be so small that the weights would underflow.
  bool isNorm = false;
  bool subtracted = false;
};

class Folder {
public:
  Folder(Editor &editor, std::span<const std::optional<Fixed>> fixed, const WeightProduct &product)
      : editor(editor), graph(editor.graph), fixed(fixed), product(product),
        type(graph.type({product.reduce})), keptAxes(product.resultColumns(graph)) {
    for (int axis : product.columns)
      columnShape.push_back(graph.shape(product.weightView)[axis]);
    editor.origin = graph.nodes[product.reduce].origin;
  }

  void run() {
    Affine at{{product.reduce}, axisIndices(graph.shape({product.reduce}))}, last;
    bool isRounded = false;
    for (int user = 0; (user = editor.soleUser(at.value.node)) >= 0; at.value = {user}) {
      const Node node = graph.nodes[user];
      if (const auto *view = node.as<prim::Reindex>()) {
        if (view->isPartial || view->inSlabs || node.operands.size() > 1)
          break;
        for (Expr &coordinate : at.place)
          coordinate = substitute(coordinate, axisFamily, view->source);
      } else if (applies(node, Narrow) || widens(graph, node)) {
        if (!applies(node, Narrow) || std::exchange(isRounded, true))
          continue;
        last = at;
        last.value = {user};
      } else if (absorb(node, at)) {
        last = at;
        last.value = {user};
        isRounded = false;
      } else {
        break;
      }
    }
    if (last.isNorm)
      rewrite(last);
  }

private:
  /// The number of the column, given a place in the product.
  Expr columnAt(const Coordinates &place) const {
    Coordinates columns;
    for (int axis : keptAxes)
      columns.push_back(place[axis]);
    return linearize(columns, columnShape);
  }

  /// `value` with an element for each column, if it is fixed and varies only along `axis`.
  Value perColumn(Value value, int axis) {
    Node node = graph[value];
    const Shape columns{fusec::product(columnShape)};
    if (node.shape.empty())
      return fixed[value.node] ? editor.view(value, columns, {}) : Value();
    if (node.as<prim::Pointwise>()) {
      for (Value &operand : node.operands)
        if (!(operand = perColumn(operand, axis)))
          return {};
      return editor.add(node.primitive, node.operands, columns, node.types[0]);
    }
    auto *view = std::get_if<prim::Reindex>(&node.primitive);
    if (!view || view->isPartial || node.operands.size() > 1 || !fixed[node.operands[0].node] ||
        std::ranges::any_of(axesUsed(node), [&](int used) { return used != axis; }) ||
        std::ranges::any_of(view->source, &Expr::hasSymbols))
      return {};
    const Coordinates along(node.shape.size(), axisIndices(columns)[0]);
    for (Expr &coordinate : view->source)
      coordinate = substitute(coordinate, axisFamily, along);
    return editor.view(node.operands[0], columns, view->source);
  }

  bool absorb(const Node &node, Affine &at) {
    const auto *pointwise = node.as<prim::Pointwise>();
    const ScalarOp op = pointwise ? pointwise->op : Select;
    const bool isShift = op == Add || op == Sub, isFirst = node.operands[0] == at.value;
    const Expr column = columnAt(at.place);
    const Atom *axis = column.atom();
    if ((!isShift && op != Mul && op != Div) || (!isFirst && op != Add && op != Mul) ||
        node.types[0] != type || !axis || axis->kind != AtomKind::Index ||
        node.shape[axis->number] != fusec::product(columnShape))
      return false;
    const Value other = perColumn(node.operands[isFirst ? 1 : 0], axis->number);
    if (!other)
      return false;
    const auto apply = [&](Value to, double neutral) {
      const Value start =
          to ? to : editor.add(prim::Constant{Literal::ofFloat(type, neutral)}, {}, {}, type);
      return editor.compute(op, {start, other});
    };
    at.isNorm |= isShift ? bool(at.scale) : at.subtracted;
    at.subtracted |= op == Sub;
    if (isShift || at.shift)
      at.shift = apply(at.shift, 0);
    if (!isShift)
      at.scale = apply(at.scale, 1);
    return true;
  }

  void rewrite(const Affine &affine) {
    const DType weightType = graph.type(product.weight), resultType = graph.type(affine.value);
    const Shape packed = product.packedShape(graph), terms = graph.shape(product.weightView);
    const Coordinates indices = axisIndices(packed);
    const auto first = indices.begin() + (product.isDepthwise ? std::ssize(product.depth) : 0);
    const Expr column = linearize({first, first + std::ssize(columnShape)}, columnShape);
    const Value wide = editor.cast(packedWeight(editor, product), type);
    const Value scaled = editor.compute(Mul, {wide, editor.view(affine.scale, packed, {column})});
    const Value weight =
        editor.view(editor.cast(scaled, weightType), terms, product.packedPlace(graph));
    const Value total = multiplyViews(editor, product, product.otherView, weight);

    // The library adds a bias of the result's type.
    const Shape kept = graph.shape(total);
    const Value shift = editor.cast(affine.shift, resultType == weightType ? resultType : type);
    const Value bias = editor.cast(editor.view(shift, kept, {columnAt(axisIndices(kept))}), type);
    const Value result = editor.cast(editor.compute(Add, {total, bias}), resultType, Narrow);
    editor.replace(affine.value, editor.view(result, graph.shape(affine.value), affine.place));
  }

  Editor &editor;
  const Graph &graph;
  std::span<const std::optional<Fixed>> fixed;
  const WeightProduct &product;
  DType type;                ///< Of the sum.
  std::vector<int> keptAxes; ///< The columns, among the axes of the sum.
  Shape columnShape;
};

} // namespace

void foldNorms(Graph &graph, const Options &options) {
  if (options.emulatePrecisionCasts)
    return;
  const std::vector<std::optional<Fixed>> fixed = findFixed(graph);
  Editor editor(graph);
  for (const WeightProduct &product : findWeightProducts(graph, fixed, options)) {
    const DType type = graph.type(product.weight);
    // A weight that has other uses would be held twice.
    if (isFloat(type) && byteSize(type) > 1 && !fixed[product.weight.node]->isQuantized &&
        editor.soleUser(product.weight.node) >= 0)
      Folder(editor, fixed, product).run();
  }
  std::move(editor).finish();
  simplify(graph);
}

} // namespace fusec
