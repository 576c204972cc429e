// Appends nodes to a graph.
#include "fusec/Graph/Builder.h"

#include "fusec/Graph/Loops.h"

#include <algorithm>
#include <utility>

namespace fusec {

Parameter realView(const Parameter &parameter) {
  if (!isComplex(parameter.type))
    return parameter;
  Parameter view = parameter;
  view.type = realType(parameter.type);
  view.shape.emplace_back(2);
  for (Expr &stride : view.strides)
    stride = stride * 2;
  view.strides.emplace_back(1);
  return view;
}

void Builder::setOrigin(Origin origin) { graph.origins.push_back(std::move(origin)); }

Value Builder::add(Primitive primitive, std::vector<Value> operands, Shape shape,
                   std::vector<DType> types) {
  nodes.push_back({std::move(primitive), std::move(operands), std::move(shape), std::move(types),
                   int(graph.origins.size()) - 1});
  return {int(nodes.size()) - 1, 0};
}

Value Builder::input(int index) {
  Parameter view = realView(graph.interface.inputs[index]);
  return add(prim::Input{index}, {}, std::move(view.shape), {view.type});
}

Value Builder::host(HostValue value, DType type) { return add(prim::Host{value}, {}, {}, {type}); }

Value Builder::constant(Literal value) { return add(prim::Constant{value}, {}, {}, {value.type}); }

Value Builder::index(Shape shape, Expr expr, DType type) {
  return add(prim::Index{std::move(expr)}, {}, std::move(shape), {type});
}

Value Builder::random(Shape shape, int stream, Value seed, Value offset) {
  return add(prim::Random{stream}, {seed, offset}, std::move(shape), {DType::I32});
}

Value Builder::pointwise(ScalarOp op, std::vector<Value> operands, Accuracy accuracy) {
  auto shaped = std::ranges::find_if(operands, [&](Value v) { return !shape(v).empty(); });
  Shape result = shaped == operands.end() ? Shape() : shape(*shaped);
  DType resultType = isComparison(op) ? DType::Bool : type(operands.back());
  return add(prim::Pointwise{op, accuracy}, std::move(operands), std::move(result), {resultType});
}

Value Builder::cast(ScalarOp op, Value operand, DType to) {
  return type(operand) == to ? operand : add(prim::Pointwise{op}, {operand}, shape(operand), {to});
}

Value Builder::reindex(Value source, Shape result, prim::Reindex map,
                       std::span<const Value> indices) {
  if (result == shape(source) && map.source == axisIndices(result) && !map.inSlabs)
    return source;
  std::vector<Value> operands{source};
  operands.insert(operands.end(), indices.begin(), indices.end());
  return add(std::move(map), std::move(operands), std::move(result), {type(source)});
}

std::vector<Value> Builder::reduce(prim::Reduce reduce, std::vector<Value> tuple, int count) {
  Shape kept = shape(tuple[0]);
  for (auto axis = reduce.axes.rbegin(); axis != reduce.axes.rend(); ++axis)
    kept.erase(kept.begin() + *axis);
  std::vector<DType> types = typesOf(tuple);
  if (reduce.combiner == Combiner::TopK)
    types.assign(count, type(tuple[0]));
  return results(add(std::move(reduce), std::move(tuple), std::move(kept), std::move(types)));
}

std::vector<Value> Builder::scan(prim::Scan scan, std::vector<Value> tuple) {
  const Shape &whole = shape(tuple[0]);
  std::vector<DType> types = typesOf(tuple);
  return results(add(scan, std::move(tuple), whole, std::move(types)));
}

Value Builder::argSort(Value keys) {
  return add(prim::ArgSort{}, {keys}, shape(keys), {DType::I64});
}

Value Builder::scatter(prim::Scatter scatter, Value base, Value updates, Value mask,
                       std::span<const Value> indices) {
  std::vector<Value> operands{base, updates, mask};
  operands.insert(operands.end(), indices.begin(), indices.end());
  return add(std::move(scatter), std::move(operands), shape(base), {type(base)});
}

Value Builder::carried(Value start) {
  return add(prim::Carried{int(nodes.size())}, {start}, shape(start), {type(start)});
}

Value Builder::loop(std::vector<Value> pairs) {
  graph.interface.synchronizes = true;
  return add(prim::Loop{}, std::move(pairs), {}, {DType::Bool});
}

Value Builder::finalValue(Value loop, Value carried) {
  return add(prim::Final{}, {loop, carried}, shape(carried), {type(carried)});
}

Value Builder::item(Value sequence, int axis) {
  Shape kept = shape(sequence);
  kept.erase(kept.begin() + axis);
  return add(prim::Item{int(nodes.size()), axis}, {sequence}, std::move(kept), {type(sequence)});
}

Value Builder::result(Value source, int index) {
  const Node &node = nodes[source.node];
  if (const auto *call = node.as<prim::Call>())
    return add(prim::Result{index}, {source}, call->results[index].shape,
               {call->results[index].type});
  const Value yielded = LoopOperands(node).yields[index];
  return add(prim::Result{index}, {source},
             stackedShape(*node.as<prim::CountedLoop>(), shape(yielded)), {type(yielded)});
}

void Builder::require(Requirement requirement) {
  if (!always(requirement.condition) && required.insert(requirement.condition).second)
    graph.interface.requirements.push_back(std::move(requirement));
}

void Builder::addAssertion(Assertion assertion) {
  graph.interface.usesStatus |= assertion.setsStatus;
  graph.assertions.push_back(std::move(assertion));
}

std::vector<Assertion> Builder::swapAssertions(std::vector<Assertion> others) {
  return std::exchange(graph.assertions, std::move(others));
}

void Builder::addOutput(Parameter parameter, Value value) {
  graph.interface.outputs.push_back(std::move(parameter));
  graph.outputs.push_back(value);
}

void Builder::addUpdate(Update update) {
  graph.interface.inputs[update.input].isUpdated = true;
  graph.updates.push_back(update);
}

Graph Builder::finish() && {
  graph.nodes.assign(std::move_iterator(nodes.begin()), std::move_iterator(nodes.end()));
  return std::move(graph);
}

std::vector<DType> Builder::typesOf(const std::vector<Value> &values) const {
  std::vector<DType> types;
  for (Value value : values)
    types.push_back(type(value));
  return types;
}

std::vector<Value> Builder::results(Value first) const {
  std::vector<Value> values;
  for (size_t i = 0; i < nodes[first.node].types.size(); ++i)
    values.push_back({first.node, int(i)});
  return values;
}

} // namespace fusec
