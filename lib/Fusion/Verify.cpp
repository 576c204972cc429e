// The rules that nests keep between passes.
#include "fusec/Fusion/Form.h"
#include "fusec/Fusion/Hazards.h"
#include "fusec/Fusion/Matmul.h"

namespace fusec {
namespace {

void verifyOps(const Nest &nest, const std::vector<NestTensor> &tensors) {
  for (int number = 0; number < static_cast<int>(nest.ops.size()); ++number) {
    const NestOp &op = nest.ops[number];
    for (int input : inputsOf(op))
      ensure(input >= 0 && input < number, "a nest's op comes after those it uses");
    ensure(includes(nest.allAxes(), op.axes | op.combinedAxes()), "an op's axes are its nest's");
    if (const auto *load = op.as<nest::Load>())
      ensure(tensors.at(load->tensor).type == op.types[0], "a load has its tensor's type");
    if (const auto *compute = op.as<nest::Compute>())
      ensure(std::ssize(op.operands) == info(compute->op).arity &&
                 accepts(compute->op, nest.type(op.operands.back())),
             "an operation accepts its operands");
  }
}

void verifySinks(const Nest &nest, const std::vector<NestTensor> &tensors) {
  for (const Sink &sink : nest.sinks) {
    for (int input : inputsOf(sink))
      ensure(includes(sink.axes, nest.ops.at(input).axes), "a sink runs over its values' axes");
    ensure(includes(sink.axes, axesOf(sink.offset, nest.ops)),
           "a sink runs over its offset's axes");
    ensure(nest.type(sink.value) == (sink.isStore() ? tensors.at(sink.tensor).type : DType::Bool),
           "a sink's value has the type that it needs");
  }
}

} // namespace

void verify(const NestProgram &program) {
  using Role = NestTensor::Role;
  std::vector<bool> written;
  for (const NestTensor &tensor : program.tensors)
    written.push_back(tensor.role == Role::Input || tensor.role == Role::Constant);
  // These are written through other tensors, or by no nest.
  std::set<int> shared;
  for (int tensor = 0; tensor < std::ssize(program.tensors); ++tensor)
    if (program.tensors[tensor].role == Role::Subview)
      shared.insert({tensor, program.tensors[tensor].parent});
  for (const NestCall &call : program.calls)
    shared.insert(call.results.begin(), call.results.end());
  for (const Nest &nest : program.nests) {
    verifyOps(nest, program.tensors);
    verifySinks(nest, program.tensors);
    ensure(hasContraction(nest) ? std::holds_alternative<Matmul>(asMatmul(nest, program.tensors))
                                : std::holds_alternative<Form>(formOf(nest, program.tensors)),
           "a nest is a matrix product, or has a form");
    ensure(!hasInPlaceHazard(nest, program.tensors), "no nest overwrites what it has yet to read");
    for (int tensor : tensorsRead(nest, program.tensors))
      ensure(written[tensor] || shared.contains(tensor), "a tensor is written before it is read");
    for (const Sink &sink : nest.sinks)
      ensure(!sink.isStore() || !written[sink.tensor], "a tensor is written by one nest");
    for (const Sink &sink : nest.sinks)
      if (sink.isStore())
        written[sink.tensor] = true;
  }
}

} // namespace fusec
