// Building and copying nests.
#include "fusec/Fusion/NestBuilder.h"

#include "fusec/Support/Fold.h"

#include <algorithm>
#include <utility>

namespace fusec {
namespace {

size_t hashOf(NestOp &op) {
  size_t hash = op.kind.index();
  auto mix = [&](size_t value) { hash = hash * 1000003 + value; };
  for (Value operand : op.operands)
    mix(operand.node);
  forEachExpr(op, [&](const Expr &expr) { mix(expr.hash()); });
  if (const auto *constant = op.as<nest::Constant>())
    mix(constant->value.bits);
  if (const auto *load = op.as<nest::Load>())
    mix(load->tensor);
  return hash;
}

bool computes(const NestOp &op, ScalarOp scalarOp) {
  const auto *compute = op.as<nest::Compute>();
  return compute && compute->op == scalarOp;
}

} // namespace

std::vector<Value> resultsOf(Value first, size_t count) {
  std::vector<Value> results(count, first);
  for (size_t result = 1; result < count; ++result)
    results[result].result = static_cast<int>(result);
  return results;
}

Expr NestBuilder::axis(size_t number) const {
  return Expr::index(axisFamily, static_cast<int>(number), nest.extents[number]);
}

std::optional<Literal> NestBuilder::known(Value value) const {
  const auto *constant = nest[value].as<nest::Constant>();
  return constant ? std::optional(constant->value) : std::nullopt;
}

/// The f32 behind a narrow float, where a rounding can be skipped to reach it.
Value NestBuilder::widened(Value narrow) {
  const NestOp op = nest[narrow];
  if (computes(op, ScalarOp::Narrow) && nest.type(op.operands[0]) == DType::F32)
    return op.operands[0];
  if (!computes(op, ScalarOp::Select))
    return {};
  if (auto found = widenedSelects.find(narrow); found != widenedSelects.end())
    return found->second;
  Value whenTrue = compute(ScalarOp::Convert, DType::F32, {op.operands[1]});
  Value whenFalse = compute(ScalarOp::Convert, DType::F32, {op.operands[2]});
  return widenedSelects[narrow] =
             compute(ScalarOp::Select, DType::F32, {op.operands[0], whenTrue, whenFalse});
}

Value NestBuilder::simplified(const NestOp &op) {
  DType type = op.types[0];
  if (const auto *index = op.as<nest::Index>(); index && index->expr.isConstant())
    return constant(Literal::ofInt(type, index->expr.constantTerm()));
  if (const auto *load = op.as<nest::Load>(); load && never(load->guard))
    return constant(Literal::ofInt(type, 0));
  const auto *compute = op.as<nest::Compute>();
  if (!compute)
    return {};
  std::vector<FoldOperand> operands;
  for (Value operand : op.operands)
    operands.push_back({nest.type(operand), known(operand)});
  Folded folded = fold(compute->op, type, operands);
  if (const auto *literal = std::get_if<Literal>(&folded))
    return constant(*literal);
  if (const auto *position = std::get_if<size_t>(&folded))
    return op.operands[*position];
  if (compute->op == ScalarOp::Convert && type == DType::F32 && isNarrowFloat(operands[0].type))
    return widened(op.operands[0]);
  return {};
}

Value NestBuilder::add(NestOp op) {
  if (Value simpler = simplified(op))
    return simpler;
  op.axes = 0;
  for (Value operand : op.operands)
    op.axes |= nest[operand].axes;
  forEachExpr(op, [&](const Expr &expr) { op.axes |= axesOf(expr, nest.ops); });
  if (op.as<nest::Reduce>())
    op.axes &= ~op.combinedAxes();

  size_t hash = hashOf(op);
  for (auto [at, end] = numbersByHash.equal_range(hash); at != end; ++at)
    if (nest.ops[at->second] == op)
      return {at->second};
  int number = static_cast<int>(nest.ops.size());
  numbersByHash.emplace(hash, number);
  if (op.origin < 0)
    op.origin = origin;
  nest.ops.push_back(std::move(op));
  return {number};
}

Value NestBuilder::constant(Literal value) {
  return add({nest::Constant{value}, {}, {value.type}});
}

Value NestBuilder::compute(ScalarOp op, DType type, std::vector<Value> operands) {
  return add({nest::Compute{op}, std::move(operands), {type}});
}

Value NestBuilder::load(int tensor, DType type, Expr offset) {
  return add({nest::Load{tensor, std::move(offset)}, {}, {type}});
}

Expr NestBuilder::coordinate(Value value, const Expr &extent) {
  auto clamped = [&](const Expr &expr) { return max(min(expr, extent - 1), 0); };
  if (auto literal = known(value))
    return clamped(std::max<int64_t>(literal->toInt(), 0));
  if (const auto *index = nest[value].as<nest::Index>(); index && nest.type(value) == DType::I64)
    return clamped(index->expr);
  return Expr::index(dataFamily, add({nest::Coordinate{extent}, {value}, {DType::I64}}).node,
                     extent);
}

std::vector<Value> NestBuilder::run(const ScalarProgram &program, std::vector<Value> inputs) {
  return program.build(*this, std::move(inputs));
}

void NestBuilder::addSink(Sink sink) {
  if (sink.origin < 0)
    sink.origin = origin >= 0 ? origin : nest[sink.value].origin;
  nest.sinks.push_back(std::move(sink));
}

Nest NestBuilder::finish() && {
  std::vector<int> roots;
  for (const Sink &sink : nest.sinks)
    std::ranges::copy(inputsOf(sink), std::back_inserter(roots));
  std::vector<bool> needed = neededBy(nest, roots);
  if (std::ranges::count(needed, false) == 0)
    return std::move(nest);

  NestBuilder pruned(nest.extents);
  NestCopier(nest, pruned, axisIndices(nest.extents)).copyAll([&](int number, const NestOp &op) {
    return std::vector<Value>(needed[number] ? 0 : op.types.size());
  });
  return std::move(pruned.nest);
}

NestCopier::NestCopier(const Nest &from, NestBuilder &to, Coordinates axes)
    : from(from), to(to), axes(std::move(axes)) {}

Expr NestCopier::operator()(const Expr &expr) const {
  if (!expr.hasIndices())
    return expr;
  return substitute(expr, [&](const Atom &atom) -> std::optional<Expr> {
    if (atom.family == axisFamily) {
      const Expr &axis = axes[atom.number];
      const Atom *same = axis.atom();
      return same && same->hash == atom.hash ? std::nullopt : std::optional(axis);
    }
    if (atom.family != dataFamily)
      return std::nullopt;
    Value coordinate = values[atom.number][0];
    if (!coordinate)
      return 0;
    return Expr::index(dataFamily, coordinate.node,
                       to.peek()[coordinate].as<nest::Coordinate>()->extent);
  });
}

AxisSet NestCopier::mapAxes(AxisSet set) const {
  AxisSet mapped = 0;
  for (size_t axis = 0; axis < axes.size(); ++axis)
    if (has(set, axis))
      mapped |= axesOf(axes[axis], {});
  return mapped;
}

Sink NestCopier::operator()(Sink sink) const {
  sink.value = (*this)(sink.value);
  sink.mask = (*this)(sink.mask);
  sink.offset = (*this)(sink.offset);
  sink.axes = mapAxes(sink.axes);
  return sink;
}

void NestCopier::copyOps(const Rewrite &rewrite) {
  for (NestOp op : from.ops) {
    for (Value &operand : op.operands)
      operand = (*this)(operand);
    forEachExpr(op, [&](Expr &expr) { expr = (*this)(expr); });
    if (auto *reduce = std::get_if<nest::Reduce>(&op.kind))
      reduce->over = mapAxes(reduce->over);
    if (auto *sweep = std::get_if<nest::Sweep>(&op.kind))
      sweep->over = mapAxes(sweep->over);

    const int outerOrigin = std::exchange(to.origin, op.origin);
    std::vector<Value> results;
    if (rewrite)
      results = rewrite(static_cast<int>(values.size()), op);
    if (size_t count = op.types.size(); results.empty())
      results = resultsOf(to.add(std::move(op)), count);
    values.push_back(std::move(results));
    to.origin = outerOrigin;
  }
}

void NestCopier::copyAll(const Rewrite &rewrite) {
  copyOps(rewrite);
  for (const Sink &sink : from.sinks)
    to.addSink((*this)(sink));
}

} // namespace fusec
