// Builds a plan of one kernel by hand.
#pragma once

#include "fusec/Kernel/Plan.h"

#include <algorithm>
#include <numeric>

namespace fusec::test {

class TestKernel {
public:
  explicit TestKernel(int threads = 32, int blocks = 1) {
    kernel.name = "test";
    kernel.threads = threads;
    launch.blocks = blocks;
  }

  /// Each gives the buffer's pointer.
  Reg input(DType type, int64_t count, bool isUpdated = false) {
    plan.interface.inputs.push_back({"in", type, {count}, {1}, false, isUpdated});
    return pointer({Buffer::Kind::Input, int(plan.interface.inputs.size() - 1), 0, 0, "in"});
  }
  Reg output(DType type, int64_t count) {
    plan.interface.outputs.push_back({"out", type, {count}, {1}});
    return pointer({Buffer::Kind::Output, int(plan.interface.outputs.size() - 1), 0, 0, "out"});
  }
  Reg pointer(const Buffer &buffer) {
    plan.buffers.push_back(buffer);
    return param({buffer.name}, {BufferRef{int(plan.buffers.size() - 1)}});
  }
  Reg param(const KernelParam &param, const std::vector<LaunchArgument> &values, Reg element = {}) {
    kernel.params.push_back(param);
    launch.arguments.insert(launch.arguments.end(), values.begin(), values.end());
    return define(instr::Param{reg(param.type), int(kernel.params.size() - 1), element});
  }
  /// Gives the parameter's number. The buffer is the last that was added.
  int tensorMap(DType type, const TensorBox &box, const Shape &extents, const Shape &strides,
                const Expr &start = 0) {
    kernel.params.push_back({"map", type, 0, box});
    launch.arguments.emplace_back(
        TensorMap{{int(plan.buffers.size() - 1)}, start, extents, strides});
    return int(kernel.params.size() - 1);
  }

  Reg constant(Literal value) { return define(instr::Constant{reg(value.type), value}); }
  Reg i32(int value) { return constant(Literal::ofInt(DType::I32, value)); }
  Reg thread() { return define(instr::Special{reg(DType::I32), instr::Special::Kind::Thread}); }
  Reg block() { return define(instr::Special{reg(DType::I32), instr::Special::Kind::Block}); }
  Reg elect() { return define(instr::Elect{reg(DType::Bool)}); }
  Reg threadInGrid() {
    const Reg first = op(ScalarOp::Mul, {block(), i32(kernel.threads)});
    return op(ScalarOp::Add, {first, thread()});
  }

  Reg op(ScalarOp op, const std::vector<Reg> &operands, Accuracy accuracy = Accuracy::Full) {
    const DType type = isComparison(op) ? DType::Bool : kernel.type(operands.back());
    return define(instr::Compute{reg(type), op, accuracy, operands});
  }
  Reg op(ScalarOp op, Reg left, int right) { return this->op(op, {left, i32(right)}); }
  Reg cast(ScalarOp op, Reg value, DType type) {
    return define(instr::Compute{reg(type), op, Accuracy::Full, {value}});
  }

  static Address global(DType type, Reg base, Reg offset = {}, int64_t displacement = 0) {
    return {Space::Global, type, base, offset, displacement};
  }
  Address shared(DType type, Reg offset = {}, int64_t displacement = 0, Reg rank = {}) {
    return {Space::Shared, type, i32(0), offset, displacement, rank};
  }

  std::vector<Reg> load(const Address &address, int count = 1, Reg mask = {}) {
    const std::vector<Reg> results = regs(address.type, count);
    add(instr::Load{results, address, mask});
    return results;
  }
  void store(const Address &address, const std::vector<Reg> &values, Reg mask = {}) {
    add(instr::Store{values, address, mask});
  }
  Reg shuffle(instr::Shuffle::Kind kind, Reg value, Reg lane) {
    return define(instr::Shuffle{reg(kernel.type(value)), kind, value, lane});
  }
  void sync(instr::Sync::Kind kind, int pending = 0) { add(instr::Sync{kind, pending}); }

  std::vector<int> variables(DType type, int count) {
    std::vector<int> numbers(count);
    std::iota(numbers.begin(), numbers.end(), int(kernel.variableTypes.size()));
    kernel.variableTypes.insert(kernel.variableTypes.end(), count, type);
    return numbers;
  }
  Reg read(int variable) {
    return define(instr::Read{reg(kernel.variableTypes[variable]), variable});
  }

  /// The instructions that `build` adds.
  Body nest(const std::function<void()> &build) {
    Body body;
    std::swap(body, kernel.body);
    build();
    std::swap(body, kernel.body);
    return body;
  }
  void when(Reg condition, const std::function<void()> &build) {
    add(instr::If{condition, nest(build)});
  }
  void repeat(int count, const std::function<void(Reg)> &build) {
    instr::Loop loop{reg(DType::I32), i32(0), i32(count), i32(1)};
    loop.body = nest([&] { build(loop.counter); });
    add(loop);
  }

  Reg reg(DType type) {
    kernel.regTypes.push_back(type);
    return {int(kernel.regTypes.size() - 1)};
  }
  std::vector<Reg> regs(DType type, int count) {
    std::vector<Reg> list(count);
    std::ranges::generate(list, [&] { return reg(type); });
    return list;
  }
  void add(Instr instr) { kernel.body.push_back(std::move(instr)); }
  template <typename Definition> Reg define(const Definition &definition) {
    add(definition);
    return definition.result;
  }

  /// A verified plan.
  Plan finish() const {
    Plan result = plan;
    result.kernels = {kernel};
    Launch step = launch;
    step.sharedBytes = kernel.maxSharedBytes;
    result.steps = {step};
    verify(result);
    return result;
  }

  Plan plan;
  Kernel kernel;
  Launch launch;
};

} // namespace fusec::test
