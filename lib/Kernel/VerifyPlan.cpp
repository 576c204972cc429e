// Checks that a launch plan fits its kernels, its interface and its target.
#include "fusec/Kernel/Plan.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

namespace fusec {
namespace {

bool inRange(int index, size_t count) { return index >= 0 && std::cmp_less(index, count); }

bool targetHas(const Target &target, const Instr &instr) {
  using Kind = instr::Sync::Kind;
  if (const auto *load = std::get_if<instr::Load>(&instr))
    return !load->address.clusterRank || target.hasClusters();
  if (const auto *store = std::get_if<instr::Store>(&instr))
    return !store->address.clusterRank || target.hasClusters();
  if (const auto *sync = std::get_if<instr::Sync>(&instr)) {
    switch (sync->kind) {
    case Kind::Block: return true;
    case Kind::ClusterArrive:
    case Kind::ClusterStarted:
    case Kind::OpenMailbox:
    case Kind::Mail:
    case Kind::ClusterWait: return target.hasClusters();
    case Kind::AsyncCopies: return target.hasAsyncCopy();
    case Kind::PriorKernels:
    case Kind::ReleaseNext: return target.hasDependentLaunch();
    }
  }
  if (std::holds_alternative<instr::LoadFragments>(instr) ||
      std::holds_alternative<instr::MultiplyFragments>(instr))
    return target.hasFragments();
  return !std::holds_alternative<instr::AsyncCopy>(instr) || target.hasAsyncCopy();
}

class PlanVerifier {
public:
  explicit PlanVerifier(const Plan &plan) : plan(plan), symbols{smCountName} {
    for (const Symbol &symbol : plan.interface.symbols)
      symbols.insert(symbol.name);
    for (const Parameter &input : plan.interface.inputs)
      if (input.isHostScalar && isInteger(input.type))
        symbols.insert(input.name);
  }

  void run() {
    std::set<std::string_view> names;
    for (const Kernel &kernel : plan.kernels) {
      ensure(names.insert(kernel.name).second, "kernels have distinct names");
      check(kernel);
    }
    for (const Buffer &buffer : plan.buffers)
      check(buffer);
    check(plan.workspaceBytes);
    check(plan.steps);
  }

  void operator()(const Launch &launch) {
    ensure(inRange(launch.kernel, plan.kernels.size()), "a launch names a kernel");
    check(launch.blocks);
    check(launch.sharedBytes);
    auto argument = launch.arguments.begin();
    for (const KernelParam &param : plan.kernels[launch.kernel].params)
      for (int i = 0; i < std::max(param.arrayLength, 1); ++i) {
        ensure(argument != launch.arguments.end(), "each parameter has an argument");
        std::visit([&](const auto &value) { checkArgument(value, param.type); }, *argument++);
      }
    ensure(argument == launch.arguments.end(), "each argument has a parameter");
  }

  void operator()(const MatrixProduct &call) {
    ensure(&call == guardedProduct, "a library call is the only one of its own variant");
    ensure(isFloat(call.type) && byteSize(call.type) > 1 &&
               (call.resultType == call.type ||
                (isNarrowFloat(call.type) && call.resultType == DType::F32 && !call.bias)),
           "the library has the types of a product");
    ensure(!call.result.isTransposed, "a product's result has contiguous rows");
    for (const Expr &size : {call.batch, call.rows, call.columns, call.depth})
      check(size);
    for (const Matrix *matrix : call.matrices()) {
      check(matrix->buffer);
      for (const Expr &size : {matrix->start, matrix->leading, matrix->batchStride})
        check(size);
    }
    check(call.scratch);
  }

  void operator()(const Choice &choice) {
    ensure(!choice.variants.empty(), "a choice has a variant");
    for (const Variant &variant : choice.variants) {
      for (const Alignment &alignment : variant.alignments) {
        check(alignment.buffer);
        ensure(std::has_single_bit(static_cast<unsigned>(alignment.bytes)) &&
                   alignment.bytes <= 256,
               "an alignment is a power of two up to 256");
      }
      for (const Expr &condition : variant.required)
        check(condition);
      check(variant.preferred);
      const MatrixProduct *outer = std::exchange(guardedProduct, variant.product());
      check(variant.steps);
      guardedProduct = outer;
    }
    ensure(plan.alwaysRuns(choice.variants.back()),
           "the last variant of a choice has no conditions, and runs on every device");
  }

  void operator()(const Repeat &repeat) {
    check(repeat.count);
    ensure(repeat.counter.starts_with('$') && symbols.insert(repeat.counter).second,
           "a counter has a new name that starts with $");
    check(repeat.steps);
    symbols.erase(repeat.counter);
  }

  void operator()(const While &loop) {
    check(loop.flag);
    check(loop.steps);
  }

private:
  void check(const Kernel &kernel) const {
    verify(kernel);
    const Target &target = plan.target;
    ensure(kernel.maxSharedBytes <= target.sharedBytesPerBlock(), "shared memory fits the target");
    ensure(kernel.clusterSize == 1 || target.hasClusters(), "the target has clusters");
    forEachInstr(kernel.body, [&](const Instr &instr) {
      if (!targetHas(target, instr))
        bug("in kernel {}: sm_{} lacks `{}`", kernel.name, target.sm, toString(kernel, instr));
    });
  }

  void check(const Buffer &buffer) const {
    const Interface &interface = plan.interface;
    if (buffer.kind == Buffer::Kind::Input)
      ensure(inRange(buffer.index, interface.inputs.size()) &&
                 !interface.inputs[buffer.index].isHostScalar,
             "an input buffer names an input tensor");
    if (buffer.kind == Buffer::Kind::Output)
      ensure(inRange(buffer.index, interface.outputs.size()), "an output buffer names an output");
    ensure(buffer.kind != Buffer::Kind::DeviceOffset || interface.usesRandom,
           "only a graph with random ops has a device offset");
    ensure(buffer.kind != Buffer::Kind::DeviceStatus || interface.usesStatus,
           "the interface declares the device status");
    check(buffer.offset);
    check(buffer.bytes);
  }

  void check(BufferRef buffer) const {
    ensure(inRange(buffer.index, plan.buffers.size()), "a reference names a buffer");
  }

  void check(const Expr &expr) const {
    ensure(!expr.hasIndices(), "a plan's expressions have no indices");
    forEachAtom(expr, [&](const AtomRef &atom) {
      if (atom->kind == AtomKind::Symbol && !symbols.contains(atom->symbol.name))
        bug("the plan uses the unknown symbol {}", atom->symbol.name);
    });
  }

  void check(const Steps &steps) {
    for (const Step &step : steps)
      std::visit(*this, step);
  }

  void checkArgument(BufferRef buffer, DType type) const {
    check(buffer);
    ensure(type == DType::I64, "a pointer is passed as i64");
  }

  void checkArgument(const Expr &expr, DType type) const {
    check(expr);
    ensure(isInteger(type), "a size is passed as an integer");
  }

  void checkArgument(const HostValue &value, DType type) const {
    const Interface &interface = plan.interface;
    if (value.kind != HostValue::Kind::Scalar)
      return ensure(interface.usesRandom && type == DType::I64,
                    "a graph with random ops passes its seed and offset as i64");
    ensure(inRange(value.input, interface.inputs.size()) &&
               interface.inputs[value.input].isHostScalar,
           "a host value names a host scalar");
    ensure(type == (interface.inputs[value.input].type == DType::Bool ? DType::I32 : DType::F64),
           "a host scalar is passed as f64, or a bool as i32");
  }

  const Plan &plan;
  const MatrixProduct *guardedProduct = nullptr; ///< That of the innermost variant.
  std::set<std::string, std::less<>> symbols;
};

} // namespace

void verify(const Plan &plan) { PlanVerifier(plan).run(); }

} // namespace fusec
