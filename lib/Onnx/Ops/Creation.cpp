// Ops that make a tensor from attributes and sizes.
#include "Patterns.h"
#include "Records.h"

#include <cmath>
#include <numbers>

namespace fusec::onnx {
namespace {

Bindings constant(Site &node) {
  if (const AttributeProto *value = node.attribute("value"); value && value->tensor)
    return {node.stored(*value->tensor)};
  for (const std::string_view name : {"value_int", "value_ints", "value_float", "value_floats"}) {
    const AttributeProto *value = node.attribute(name);
    if (!value)
      continue;
    const DType type = name.starts_with("value_int") ? DType::I64 : DType::F32;
    Elements elements;
    for (const int64_t integer : value->integers)
      elements.push_back({Literal::ofInt(type, integer)});
    for (const double real : value->reals)
      elements.push_back({Literal::ofFloat(type, real)});
    const Shape shape = name.ends_with('s') ? Shape{std::ssize(elements)} : Shape();
    return {node.emit.tensorOf(elements, type, shape)};
  }
  fail({}, "only a dense tensor of numbers is supported");
}

Var constantOfShape(Site &node) {
  const AttributeProto *value = node.attribute("value");
  const std::optional<Literal> fill = value && value->tensor
                                          ? scalarOf(tensorOf(node.stored(*value->tensor)))
                                          : Literal{DType::F32};
  if (!fill)
    fail({}, "its value must have one element");
  return node.emit.full(node.sizes(0), *fill, fill->type);
}

Expr rangeLength(const Element &start, const Element &limit, const Element &delta) {
  if (!delta.literal || delta.literal->toFloat() == 0)
    fail({}, "its step must be a constant other than 0");
  const auto a = asFraction(start), b = asFraction(limit), step = asFraction(delta);
  if (a && b && step) {
    const Expr sign = 2 * gt(step->numerator, 0) - 1;
    const Expr distance = b->numerator * a->denominator - a->numerator * b->denominator;
    return max(ceilDiv(distance * step->denominator * sign,
                       step->numerator * sign * a->denominator * b->denominator),
               0);
  }
  if (!start.literal || !limit.literal)
    fail({}, "its length must follow from integers, or from constants");
  const double length =
      std::ceil((limit.literal->toFloat() - start.literal->toFloat()) / delta.literal->toFloat());
  if (!(length < 0x1p62))
    fail({}, "its length is too large");
  return length > 0 ? int64_t(length) : 0;
}

Var range(Site &node) {
  node.ignore({"stash_type"});
  const Element start = node.element(0), delta = node.element(2);
  const Expr length = rangeLength(start, node.element(1), delta);
  const DType type = node[0].type();
  if (isInteger(type))
    return node.emit.call("prims.iota", {length},
                          {{"start", start.size()}, {"step", delta.size()}, {"dtype", type}});
  const DType wide = opmathType(type);
  return (node.emit.iota(length).to(wide) * *delta.literal + node[0].reshape({}).to(wide)).to(type);
}

Var eyeLike(Site &node) {
  const Var x = node[0];
  const Var diagonals = node.emit.iota(x.size(1)) - node.emit.iota(x.size(0)).unsqueeze(1);
  return call("eq", {diagonals, node.integer("k", 0)}).to(node.type("dtype", x.type()));
}

/// `a0 - a1 cos(t) + a2 cos(2 t)`, where `t` goes once round the circle.
Var cosineWindow(Site &node, double a0, double a1, double a2) {
  const int64_t size = node.constant(0);
  const double period = double(size) - (node.flag("periodic", true) ? 0 : 1);
  const Var t = node.emit.iota(size).to(DType::F64) * (2 * std::numbers::pi / period);
  const Var window = call("cos", {t}) * -a1 + call("cos", {t * 2}) * a2 + a0;
  return window.to(node.type("output_datatype", DType::F32));
}

/// The numbers come from the launch's seed.
Var random(Site &node, bool isNormal, const Var &model) {
  node.ignore({"seed"});
  const Integers listed = node.integers("shape");
  const Shape shape = model ? model.shape() : Shape(listed.begin(), listed.end());
  const DType type = node.type("dtype", model ? model.type() : DType::F32);
  const Var unit = node.emit.call(isNormal ? "randn" : "rand", {shape}, {{"dtype", type}});
  if (isNormal)
    return unit * node.real("scale", 1) + node.real("mean", 0);
  return unit * (node.real("high", 1) - node.real("low", 0)) + node.real("low", 0);
}

Bindings dropout(Site &node) {
  node.ignore({"seed", "ratio"});
  const Var x = node[0];
  const bool trains = node.optional(2) && node.constant(2) != 0;
  const Var ratio = node.optional(1);
  if (trains && (!ratio || node.constantReal(1) != 0))
    fail({}, "it is supported only for inference");
  return {x, node.emit.full(x.shape(), true, node.opset < 10 ? x.type() : DType::Bool)};
}

} // namespace

void addCreation(Records &ops) {
  ops.add("Constant", constant);
  ops.add("ConstantOfShape", constantOfShape);
  ops.add("Range", range);
  ops.add("EyeLike", eyeLike);
  ops.add("HannWindow", [](Site &node) { return cosineWindow(node, 0.5, 0.5, 0); });
  ops.add("BlackmanWindow", [](Site &node) { return cosineWindow(node, 0.42, 0.5, 0.08); });
  ops.add("HammingWindow", [](Site &node) {
    const bool isOld = node.opset < 29;
    return cosineWindow(node, node.real("alpha", isOld ? 25.0 / 46 : 0.54F),
                        node.real("beta", isOld ? 21.0 / 46 : 0.46F), 0);
  });
  ops.add("RandomNormal", [](Site &node) { return random(node, true, {}); });
  ops.add("RandomNormalLike", [](Site &node) { return random(node, true, node[0]); });
  ops.add("RandomUniform", [](Site &node) { return random(node, false, {}); });
  ops.add("RandomUniformLike", [](Site &node) { return random(node, false, node[0]); });
  ops.add("Dropout", dropout);
}

} // namespace fusec::onnx
