// Checks that a launch plan fits its kernels, its interface and its target.
#include "fusec/Kernel/Plan.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

namespace fusec {
namespace {

bool inRange(int index, size_t count) { return index >= 0 && std::cmp_less(index, count); }

template <typename... Kinds> bool isOneOf(const Instr &instr) {
  return (std::holds_alternative<Kinds>(instr) || ...);
}

bool targetHas(const Target &target, instr::Sync::Kind kind) {
  using enum instr::Sync::Kind;
  switch (kind) {
  case Warp:
  case Block: return true;
  case ClusterArrive:
  case ClusterStarted:
  case ClusterWait:
  case MbarrierFence:
  case ProxyFence:
  case CommitStores:
  case StoreGroups: return target.hasClusters();
  case AsyncCopies:
  case CommitCopies:
  case CopyGroups: return target.hasAsyncCopy();
  case PriorKernels:
  case ReleaseNext: return target.hasDependentLaunch();
  case WarpgroupFence:
  case CommitProducts: return target.hasWarpgroups();
  }
  return false;
}

bool targetHas(const Target &target, const Kernel &kernel, const Instr &instr) {
  using namespace instr;
  if (const auto *load = std::get_if<Load>(&instr))
    return !load->address.clusterRank || target.hasClusters();
  if (const auto *store = std::get_if<Store>(&instr))
    return !store->address.clusterRank || target.hasClusters();
  if (const auto *sync = std::get_if<Sync>(&instr))
    return targetHas(target, sync->kind);
  if (const auto *multiply = std::get_if<MultiplyFragments>(&instr)) {
    const int firstSm = findMmaType(kernel.type(multiply->left[0]))->firstSm;
    return firstSm != 0 && target.sm >= firstSm;
  }
  if (isOneOf<Elect, InitMbarrier, Arrive, Wait, TensorCopy, Prefetch, PrefetchTensorMap,
              StoreFragments>(instr))
    return target.hasClusters();
  if (isOneOf<LoadFragments>(instr))
    return target.hasFragments();
  if (isOneOf<AsyncCopy>(instr))
    return target.hasAsyncCopy();
  return !isWarpgroupInstr(instr) || target.hasWarpgroups();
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
      for (int i = 0; i < param.itemCount(); ++i) {
        ensure(argument != launch.arguments.end(), "each parameter has an argument");
        ensure(std::holds_alternative<TensorMap>(*argument) == param.box.has_value(),
               "exactly the parameters with a box get tensor maps");
        std::visit([&](const auto &value) { checkArgument(value, param); }, *argument++);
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

  void operator()(const HostCall &call) const {
    const auto *function = std::get_if<ExternFunction>(&call.callee);
    ensure(function ? std::ranges::count(plan.interface.externs, function->name) == 1
                    : std::ranges::count(plan.interface.groups,
                                         std::get<Collective>(call.callee).group) == 1,
           "the interface declares a call's function or communicator");
    for (const auto *operands : {&call.inputs, &call.outputs})
      for (const HostCall::Operand &operand : *operands) {
        check(operand.buffer);
        for (const Expr &size : operand.shape)
          check(size);
      }
  }

private:
  void check(const Kernel &kernel) const {
    verify(kernel);
    const Target &target = plan.target;
    ensure(kernel.maxSharedBytes <= target.sharedBytesPerBlock(), "shared memory fits the target");
    ensure(kernel.clusterSize == 1 || target.hasClusters(), "the target has clusters");
    ensure(!kernel.hasTensorMaps() || target.hasClusters(), "the target has tensor maps");
    forEachInstr(kernel.body, [&](const Instr &instr) {
      if (!targetHas(target, kernel, instr))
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
    if (buffer.kind == Buffer::Kind::Subview)
      ensure(inRange(buffer.index, &buffer - plan.buffers.data()), "a subview follows its parent");
    else
      check(buffer.offset);
    check(buffer.bytes);
  }

  void check(BufferRef buffer) const {
    ensure(inRange(buffer.index, plan.buffers.size()), "a reference names a buffer");
    // Only here are the counters known that a subview may use.
    if (const Buffer &part = plan.buffers[buffer.index]; part.kind == Buffer::Kind::Subview) {
      check(part.offset);
      check(BufferRef{part.index});
    }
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

  void checkArgument(BufferRef buffer, const KernelParam &param) const {
    check(buffer);
    ensure(param.type == DType::I64, "a pointer is passed as i64");
  }

  void checkArgument(const Expr &expr, const KernelParam &param) const {
    check(expr);
    ensure(isInteger(param.type), "a size is passed as an integer");
  }

  void checkArgument(const TensorMap &map, const KernelParam &param) const {
    check(map.buffer);
    check(map.start);
    const TensorBox &box = *param.box;
    ensure(map.extents.size() == box.rank() && map.strides.size() == box.rank() &&
               (map.box.empty() || map.box.size() == box.extents.size()) &&
               map.lowerCorner.size() == box.pixelSteps.size() &&
               map.upperCorner.size() == box.pixelSteps.size(),
           "a tensor map has the rank of its box");
    for (const Shape *sizes :
         {&map.extents, &map.strides, &map.box, &map.lowerCorner, &map.upperCorner})
      for (const Expr &size : *sizes)
        check(size);
    ensure(map.strides[0] == 1, "a tensor map's rows are contiguous");
  }

  void checkArgument(const HostValue &value, const KernelParam &param) const {
    const DType type = param.type;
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
