// Queries on nests.
#include "fusec/Fusion/Nest.h"

#include <algorithm>

namespace fusec {
namespace {

template <typename Op, typename Visit> void visitExprs(Op &op, const Visit &visit) {
  if (auto *index = std::get_if<nest::Index>(&op.kind)) {
    visit(index->expr);
  } else if (auto *coordinate = std::get_if<nest::Coordinate>(&op.kind)) {
    visit(coordinate->extent);
  } else if (auto *load = std::get_if<nest::Load>(&op.kind)) {
    visit(load->offset);
    visit(load->guard);
  } else if (auto *random = std::get_if<nest::Random>(&op.kind)) {
    visit(random->position);
  } else if (auto *sweep = std::get_if<nest::Sweep>(&op.kind)) {
    visit(sweep->position);
  }
}

} // namespace

AxisSet Nest::combinedAxes() const {
  AxisSet axes = 0;
  for (const NestOp &op : ops)
    axes |= op.combinedAxes();
  return axes;
}

AxisSet NestOp::combinedAxes() const {
  if (const auto *reduce = as<nest::Reduce>())
    return reduce->over;
  const auto *sweep = as<nest::Sweep>();
  return sweep ? sweep->over : 0;
}

Expr Nest::size(AxisSet axes) const {
  Expr result = 1;
  for (size_t axis = 0; axis < extents.size(); ++axis)
    if (has(axes, axis))
      result = result * extents[axis];
  return result;
}

void forEachExpr(NestOp &op, const std::function<void(Expr &)> &visit) { visitExprs(op, visit); }

void forEachExpr(const Nest &nest, const std::function<void(const Expr &)> &visit) {
  for (const NestOp &op : nest.ops)
    visitExprs(op, visit);
  for (const Sink &sink : nest.sinks)
    visit(sink.offset);
}

std::span<const Value> operandsOf(const Nest &nest, Value value, ScalarOp op) {
  const auto *compute = nest[value].as<nest::Compute>();
  return compute && compute->op == op ? nest[value].operands : std::span<const Value>();
}

Value beforeWidening(const Nest &nest, Value value, DType type) {
  const std::span<const Value> source = operandsOf(nest, value, ScalarOp::Convert);
  const bool widens = !source.empty() && nest.type(source[0]) == type &&
                      byteSize(type) < byteSize(nest.type(value));
  return widens ? source[0] : value;
}

std::vector<int> coordinatesIn(const Expr &expr) {
  std::vector<int> numbers;
  forEachAtom(expr, [&](const AtomRef &atom) {
    if (atom->family == dataFamily)
      numbers.push_back(atom->number);
  });
  return numbers;
}

std::vector<int> inputsOf(const NestOp &op) {
  std::vector<int> inputs;
  for (Value operand : op.operands)
    inputs.push_back(operand.node);
  visitExprs(op, [&](const Expr &expr) {
    std::ranges::copy(coordinatesIn(expr), std::back_inserter(inputs));
  });
  return inputs;
}

std::vector<int> inputsOf(const Sink &sink) {
  std::vector<int> inputs = coordinatesIn(sink.offset);
  inputs.push_back(sink.value.node);
  if (sink.mask)
    inputs.push_back(sink.mask.node);
  return inputs;
}

AxisSet axesOf(const Expr &expr, const std::vector<NestOp> &ops) {
  AxisSet axes = 0;
  forEachAtom(expr, [&](const AtomRef &atom) {
    if (atom->family == axisFamily)
      axes |= only(atom->number);
    else if (atom->family == dataFamily)
      axes |= ops[atom->number].axes;
  });
  return axes;
}

std::vector<bool> neededBy(const Nest &nest, std::span<const int> roots,
                           std::span<const int> given) {
  std::vector<bool> needed(nest.ops.size());
  for (int root : roots)
    needed[root] = true;
  for (int number = static_cast<int>(needed.size()); number-- > 0;) {
    if (std::ranges::count(given, number) > 0)
      needed[number] = false;
    if (needed[number])
      for (int input : inputsOf(nest.ops[number]))
        needed[input] = true;
  }
  return needed;
}

std::vector<bool> dependingOn(const Nest &nest, std::span<const int> sources) {
  std::vector<bool> depends(nest.ops.size());
  for (int source : sources)
    depends[source] = true;
  for (size_t number = 0; number < depends.size(); ++number)
    for (int input : inputsOf(nest.ops[number]))
      depends[number] = depends[number] || depends[input];
  return depends;
}

bool usesAny(const Sink &sink, const std::vector<bool> &ops) {
  return std::ranges::any_of(inputsOf(sink), [&](int input) { return ops[input]; });
}

std::set<int> tensorsRead(const Nest &nest, const std::vector<NestTensor> &tensors) {
  std::set<int> read;
  for (const NestOp &op : nest.ops)
    if (const auto *load = op.as<nest::Load>())
      read.insert(load->tensor);
  for (const Sink &sink : nest.sinks)
    if (sink.scatters)
      read.insert(tensors[sink.tensor].overwrites);
  return read;
}

/// Equal ops are shared and keep the first origin, as do the causal masks of all layers, or the
/// casts of a weight that two norms use. So loads, casts and ops on sizes alone count only for an
/// origin that computes nothing from tensors anywhere, or in a nest that has nothing else.
std::vector<std::set<int>> originsOfNests(const NestProgram &program) {
  std::vector<std::set<int>> origins, incidental;
  std::set<int> computing;
  for (const Nest &nest : program.nests) {
    std::vector<int> sources;
    for (int number = 0; number < std::ssize(nest.ops); ++number)
      if (nest.ops[number].as<nest::Load>() || nest.ops[number].as<nest::Random>())
        sources.push_back(number);
    const std::vector<bool> readsTensor = dependingOn(nest, sources);
    std::set<int> &own = origins.emplace_back(), &others = incidental.emplace_back();
    for (size_t number = 0; number < nest.ops.size(); ++number) {
      const NestOp &op = nest.ops[number];
      const auto *compute = op.as<nest::Compute>();
      const bool moves = op.as<nest::Load>() || (compute && isCast(compute->op));
      if (!op.as<nest::Constant>() && !op.as<nest::Host>())
        (readsTensor[number] && !moves ? own : others).insert(op.origin);
    }
    for (const Sink &sink : nest.sinks)
      (sink.scatters || !sink.isStore() ? own : others).insert(sink.origin);
    own.erase(-1);
    others.erase(-1);
    computing.insert(own.begin(), own.end());
  }
  for (size_t nest = 0; nest < origins.size(); ++nest) {
    if (!origins[nest].empty())
      std::erase_if(incidental[nest], [&](int origin) { return computing.contains(origin); });
    origins[nest].merge(incidental[nest]);
  }
  return origins;
}

} // namespace fusec
