// Nests as text.
#include "fusec/Fusion/Nest.h"

namespace fusec {
namespace {

std::string nameOf(Value value) {
  return fmt::format("%{}", value.node) +
         (value.result > 0 ? fmt::format("#{}", value.result) : "");
}

std::string axisList(AxisSet axes) {
  std::string text;
  for (int axis = 0; axis < maxAxes; ++axis)
    if (has(axes, axis))
      text += fmt::format("{}i{}", text.empty() ? "" : ", ", axis);
  return "(" + text + ")";
}

struct OpSpeller {
  const std::vector<NestTensor> &tensors;

  std::string operator()(const nest::Constant &op) const { return toString(op.value); }
  std::string operator()(const nest::Index &op) const { return "index " + toString(op.expr); }
  std::string operator()(const nest::Host &op) const {
    if (op.value.kind == HostValue::Kind::Scalar)
      return fmt::format("host {}#{}", tensors[op.value.input].name, op.value.part);
    return op.value.kind == HostValue::Kind::Seed ? "seed" : "offset";
  }
  std::string operator()(const nest::Compute &op) const {
    std::string name(info(op.op).name);
    if (op.accuracy == Accuracy::Full)
      return name;
    return name + (op.accuracy == Accuracy::Relaxed ? ".relaxed" : ".fast");
  }
  std::string operator()(const nest::Coordinate &op) const {
    return fmt::format("coordinate below {},", toString(op.extent));
  }
  std::string operator()(const nest::Load &op) const {
    return fmt::format("load {}[{}]", tensors[op.tensor].name, toString(op.offset)) +
           (always(op.guard) ? "" : " if " + toString(op.guard));
  }
  std::string operator()(const nest::Random &op) const {
    return fmt::format("random stream {} at {},", op.stream, toString(op.position));
  }
  std::string operator()(const nest::Assembly &op) const {
    return fmt::format("assembly {:?},", op.text);
  }
  std::string operator()(const nest::Reduce &op) const {
    return fmt::format("reduce {} over {}", toString(op.combiner), axisList(op.over)) +
           (op.factorType ? fmt::format(" factors={}", toString(*op.factorType)) : "");
  }
  std::string operator()(const nest::Sweep &op) const {
    std::string sort = op.kept ? fmt::format("first {} of argsort", *op.kept) : "argsort";
    return fmt::format("{} along {},",
                       op.combiner ? fmt::format("scan {}", toString(*op.combiner)) : sort,
                       toString(op.position));
  }
};

std::string spell(const Sink &sink, const std::vector<NestTensor> &tensors) {
  if (!sink.isStore())
    return fmt::format("assert {}: {}", nameOf(sink.value), sink.message);
  return fmt::format("{} {}[{}] {}= {}{}", sink.scatters ? "scatter" : "store",
                     tensors[sink.tensor].name, toString(sink.offset),
                     sink.combiner ? toString(*sink.combiner) : "", nameOf(sink.value),
                     sink.mask ? " if " + nameOf(sink.mask) : "");
}

std::string_view spell(NestTensor::Role role) {
  switch (role) {
  case NestTensor::Role::Input: return "input";
  case NestTensor::Role::Output: return "output";
  case NestTensor::Role::Constant: return "constant";
  case NestTensor::Role::Carried: return "carried";
  case NestTensor::Role::Update: return "update";
  case NestTensor::Role::Pinned: return "pinned";
  case NestTensor::Role::Subview: return "subview";
  default: return "temporary";
  }
}

std::string namesOf(std::span<const int> numbers, const std::vector<NestTensor> &tensors) {
  std::string text;
  for (int number : numbers)
    text += (text.empty() ? "" : ", ") + tensors[number].name;
  return text;
}

} // namespace

std::string toString(const Nest &nest, const std::vector<NestTensor> &tensors) {
  std::string text = "nest";
  for (size_t axis = 0; axis < nest.extents.size(); ++axis)
    text += fmt::format("{} i{} < {}", axis > 0 ? "," : "", axis, toString(nest.extents[axis]));
  text += " {\n";
  for (size_t number = 0; number < nest.ops.size(); ++number) {
    const NestOp &op = nest.ops[number];
    text += fmt::format("  %{}:", number);
    for (DType type : op.types)
      text += fmt::format(" {}", toString(type));
    text += axisList(op.axes) + " = " + std::visit(OpSpeller{tensors}, op.kind);
    for (const Value &operand : op.operands)
      text += (&operand == op.operands.data() ? " " : ", ") + nameOf(operand);
    text += "\n";
  }
  for (const Sink &sink : nest.sinks)
    text += fmt::format("  for {} {}\n", axisList(sink.axes), spell(sink, tensors));
  return text + "}\n";
}

std::string toString(const NestProgram &program) {
  std::set<int> used;
  std::string nests;
  for (const Nest &nest : program.nests) {
    if (program.lastStage() > 0)
      nests += fmt::format("\nstage {}:", nest.stage);
    used.merge(tensorsRead(nest, program.tensors));
    for (const Sink &sink : nest.sinks)
      if (sink.isStore())
        used.insert(sink.tensor);
    nests += "\n" + toString(nest, program.tensors);
  }
  std::string text;
  for (int index : used) {
    const NestTensor &tensor = program.tensors[index];
    text += fmt::format("{} {}: {}{}", spell(tensor.role), tensor.name, toString(tensor.type),
                        toString(tensor.shape));
    if (tensor.strides != contiguousStrides(tensor.shape))
      text += " strides " + toString(tensor.strides);
    if (tensor.inSlabs)
      text += " in slabs";
    if (tensor.parent >= 0)
      text +=
          fmt::format(" at {} of {}", toString(tensor.start), program.tensors[tensor.parent].name);
    if (tensor.overwrites >= 0)
      text += " overwrites " + program.tensors[tensor.overwrites].name;
    text += "\n";
  }
  for (const NestLoop &loop : program.loops)
    text += fmt::format("stages {} to {} repeat {}\n", loop.firstStage, loop.lastStage,
                        loop.flag >= 0
                            ? "while " + program.tensors[loop.flag].name
                            : fmt::format("for {} below {}", loop.counter, toString(loop.count)));
  for (const NestCall &call : program.calls)
    text += fmt::format("before stage {}: {} = {} of {}\n", call.stage,
                        namesOf(call.results, program.tensors), toString(call.callee),
                        namesOf(call.operands, program.tensors));
  return text + nests;
}

} // namespace fusec
