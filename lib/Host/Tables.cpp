// Writes a module's plans, kernels, state and weights as the runtime's records.
#include "fusec/Host/Tables.h"

#include "TableWriter.h"
#include "fusec/Runtime/Runtime.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace fusec::host {
namespace {

static_assert(int(DType::BF16) == RtBF16 && int(DType::C128) + 1 == RtTypeCount);
static_assert(weightAlignment == RtWeightAlignmentBytes);
static_assert(tensorMapBytes == RtTensorMapBytes && tensorMapAlignment == RtTensorMapAlignment);
static_assert(mostExternTensors == RtMostExternTensors && mostExternNumbers == RtMostExternNumbers);
static_assert(int(Collective::Kind::ReduceScatter) == RtReduceScatter &&
              int(Collective::Reduction::Average) == RtAverage);

/// What a launch checks of some sizes and tensors.
class Checks {
public:
  Checks(TableWriter &out, ExprWriter &value) : out(out), value(value) {}

  /// Written out, since an expression would take the symbol's constraints for granted.
  void add(const Symbol &symbol) {
    const RtValueId size = value.symbol(symbol.name);
    if (symbol.range.min > -Interval::infinity)
      checks.push_back({out.apply(RtOpAtLeast, size, value(symbol.range.min)), RtErrorSize});
    if (symbol.range.max < Interval::infinity)
      checks.push_back({out.apply(RtOpAtLeast, value(symbol.range.max), size), RtErrorSize});
    if (symbol.multipleOf > 1) {
      const RtValueId rest = out.apply(RtOpMod, size, value(symbol.multipleOf));
      checks.push_back({out.apply(RtOpEqual, rest, value(0)), RtErrorSize});
    }
  }

  void add(const Expr &condition, int status) {
    if (!always(condition))
      checks.push_back({value(condition), status});
  }

  void add(const Parameter &tensor, RtValueId address) {
    for (const Shape *sizes : {&tensor.shape, &tensor.strides})
      for (const Expr &size : *sizes)
        add(ge(size, 0), RtErrorSize);
    tensors.push_back({out.text(tensor.name), address, value(product(tensor.shape)),
                       bytesOf(tensor), byteSize(realType(tensor.type)), 0, value(tensor.shape),
                       value(tensor.strides)});
  }

  void addOptionalPointer(RtValueId address, int bytes) {
    tensors.push_back({out.text(""), address, value(1), value(bytes), bytes, 1, {}, {}});
  }

  /// From the first element to the last, gaps included.
  RtValueId bytesOf(const Parameter &tensor) {
    const bool isContiguous = tensor.strides == contiguousStrides(tensor.shape);
    const RtValueId span =
        value(isContiguous ? product(tensor.shape) : spannedElements(tensor.shape, tensor.strides));
    return out.apply(RtOpMultiply, span, value(byteSize(tensor.type)));
  }

  std::vector<RtCheck> checks;
  std::vector<RtTensor> tensors;

private:
  TableWriter &out;
  ExprWriter &value;
};

/// What the plans of a module share.
struct Shared {
  TableWriter out;
  std::map<std::string_view, int> kernels;
  std::string constants;
  std::unordered_map<std::string_view, int64_t> constantOffsets;

  int64_t placeConstant(std::string_view bytes) {
    const size_t end = (constants.size() + RtAlignmentBytes - 1) / RtAlignmentBytes;
    const auto [entry, isNew] = constantOffsets.emplace(bytes, end * RtAlignmentBytes);
    if (isNew)
      constants.append(entry->second - constants.size(), '\0').append(bytes);
    return entry->second;
  }
};

class PlanWriter {
public:
  PlanWriter(const Plan &plan, const EntryAbi &abi, Shared &shared)
      : plan(plan), abi(abi), shared(shared), out(shared.out), value(out), checks(out, value) {
    value.define(smCountName, out.leaf(RtOpMultiprocessors));
    for (const auto &[name, field] : abi.symbols)
      value.define(name, read(field));
  }

  RtEntry write() && {
    checkInterface();
    std::vector<RtStage> stages;
    for (const Step &step : plan.steps) {
      slots.clear();
      const RtStep written = std::visit(*this, step);
      stages.push_back({written, out.list(slots)});
    }
    // After the steps, which define the counters that subviews use.
    std::vector<RtBuffer> buffers;
    for (const Buffer &buffer : plan.buffers)
      buffers.push_back(describe(buffer));
    const Field *state = abi.own("state");
    return {state ? state->offset : -1,
            std::ranges::count(plan.interface.inputs, InputRole::Weight, &Parameter::role) > 0,
            out.list(checks.checks),
            out.list(checks.tensors),
            out.list(buffers),
            out.list(stages),
            value(plan.workspaceBytes)};
  }

  RtStep operator()(const Launch &launch) {
    std::vector<int32_t> arguments;
    for (const KernelParam &param : plan.kernels[launch.kernel].params)
      for (int i = 0; i < param.itemCount(); ++i)
        arguments.push_back(std::visit([&](const auto &each) { return pass(each, param); },
                                       launch.arguments[arguments.size()]));
    return {RtStepLaunch, out.record(RtLaunch{shared.kernels.at(plan.kernels[launch.kernel].name),
                                              value(launch.blocks), value(launch.sharedBytes),
                                              out.list(arguments)})};
  }

  RtStep operator()(const MatrixProduct &call) {
    return {RtStepProduct,
            out.record(RtProduct{
                int(call.type), int(call.resultType), call.allowsTf32, value(call.batch),
                value(call.rows), value(call.columns), value(call.depth),
                describe(call.left, call.type), describe(call.right, call.type),
                describe(call.result, call.resultType),
                call.bias ? describe(*call.bias, call.resultType) : RtMatrix{.buffer = -1},
                slotOf(call.scratch)})};
  }

  RtStep operator()(const Choice &choice) {
    std::vector<RtVariant> variants;
    for (const Variant &variant : choice.variants) {
      std::vector<RtAlignment> alignments;
      for (const Alignment &alignment : variant.alignments)
        alignments.push_back({slotOf(alignment.buffer), alignment.bytes});
      variants.push_back({out.text(variant.label), out.list(alignments), value(variant.required),
                          value(variant.preferred), write(variant.steps)});
    }
    return {RtStepChoice, out.record(RtChoice{out.list(variants)})};
  }

  RtStep operator()(const Repeat &repeat) {
    ensure(repeatDepth < RtMostNestedRepeats, "the runtime has a counter for each repeat");
    const RtValueId count = value(repeat.count);
    value.define(repeat.counter, out.leaf(RtOpCounter, repeatDepth++));
    const RtList steps = write(repeat.steps);
    --repeatDepth;
    return {RtStepRepeat, out.record(RtRepeat{count, steps})};
  }

  RtStep operator()(const While &loop) {
    return {RtStepWhile, out.record(RtWhile{slotOf(loop.flag), write(loop.steps)})};
  }

  RtStep operator()(const HostCall &call) {
    return std::visit([&](const auto &callee) { return write(callee, call); }, call.callee);
  }

private:
  RtStep write(const ExternFunction &function, const HostCall &call) {
    std::vector<RtExternTensor> tensors;
    for (const auto *operands : {&call.inputs, &call.outputs})
      for (const HostCall::Operand &x : *operands)
        tensors.push_back(
            {slotOf(x.buffer), out.text(std::string(toString(x.type))), value(x.shape)});
    std::vector<RtValueId> floats;
    for (double number : function.floats)
      floats.push_back(out.constant(std::bit_cast<int64_t>(number)));
    return {RtStepExtern,
            out.record(RtExtern{read(abi.externs.at(function.name)), readOwn("extern_context"),
                                out.list(tensors), static_cast<int32_t>(call.inputs.size()),
                                value(function.integers), out.list(floats)})};
  }

  RtStep write(const Collective &collective, const HostCall &call) {
    const HostCall::Operand &input = call.inputs[0], &output = call.outputs[0];
    const bool movesBytes = collective.kind == Collective::Kind::AllGather;
    const Expr count =
        movesBytes ? product(input.shape) * byteSize(input.type) : product(output.shape);
    return {RtStepCollective,
            out.record(RtCollective{int(collective.kind), int(collective.reduction),
                                    int(movesBytes ? DType::U8 : input.type), collective.ranks,
                                    read(abi.communicators.at(collective.group)), value(count),
                                    slotOf(input.buffer), slotOf(output.buffer)})};
  }

  RtValueId read(FieldRef ref, int part = 0) {
    const RtOp op = ref.isInState               ? RtOpStateField
                    : ref.field->type == "bool" ? RtOpBoolField
                                                : RtOpField;
    return out.leaf(op, ref.field->offset + part * int(sizeof(double)));
  }
  RtValueId readOwn(const char *field) { return read({abi.own(field)}); }

  void checkInterface() {
    const Interface &interface = plan.interface;
    for (const Symbol &symbol : interface.symbols)
      checks.add(symbol);
    int status = abi.firstRequirement;
    for (const Requirement &requirement : interface.requirements)
      checks.add(requirement.condition, status++);
    for (size_t i = 0; i < interface.inputs.size(); ++i)
      if (abi.inputs[i].field && !interface.inputs[i].isHostScalar)
        checks.add(interface.inputs[i], read(abi.inputs[i]));
    for (size_t i = 0; i < interface.outputs.size(); ++i)
      checks.add(interface.outputs[i], read(abi.outputs[i]));
    if (interface.usesRandom)
      checks.addOptionalPointer(readOwn("device_offset"), sizeof(uint64_t));
    if (interface.usesStatus)
      checks.addOptionalPointer(readOwn("device_status"), sizeof(int32_t));
  }

  RtBuffer describe(const Buffer &buffer) {
    const RtValueId zero = value(0);
    switch (buffer.kind) {
    case Buffer::Kind::Input: {
      const Parameter &input = plan.interface.inputs[buffer.index];
      return {input.role == InputRole::Weight ? out.leaf(RtOpPrepared, input.prepared)
                                              : read(abi.inputs[buffer.index]),
              zero, checks.bytesOf(input)};
    }
    case Buffer::Kind::Output:
      return {read(abi.outputs[buffer.index]), zero,
              checks.bytesOf(plan.interface.outputs[buffer.index])};
    case Buffer::Kind::Workspace:
      return {out.leaf(RtOpWorkspace), value(buffer.offset), value(buffer.bytes)};
    case Buffer::Kind::Constant: {
      const auto bytes = std::string_view(plan.constants)
                             .substr(buffer.offset.constantTerm(), buffer.bytes.constantTerm());
      return {out.leaf(RtOpConstants), value(shared.placeConstant(bytes)), value(buffer.bytes)};
    }
    case Buffer::Kind::Subview: {
      const RtBuffer parent = describe(plan.buffers[buffer.index]);
      return {parent.base, out.apply(RtOpAdd, parent.offset, value(buffer.offset)),
              value(buffer.bytes)};
    }
    case Buffer::Kind::DeviceOffset: return {readOwn("device_offset"), zero, value(8)};
    case Buffer::Kind::DeviceStatus: return {readOwn("device_status"), zero, value(4)};
    }
    bug("a buffer has an unknown kind");
  }

  RtMatrix describe(const Matrix &matrix, DType type) {
    return {slotOf(matrix.buffer), value(matrix.start * byteSize(type)), value(matrix.leading),
            value(matrix.batchStride), matrix.isTransposed};
  }

  RtSlot slotOf(BufferRef buffer) {
    const auto slot = static_cast<RtSlot>(std::ranges::find(slots, buffer.index) - slots.begin());
    if (slot == std::ssize(slots))
      slots.push_back(buffer.index);
    return slot;
  }

  int32_t pass(BufferRef buffer, const KernelParam &) { return ~slotOf(buffer); }
  int32_t pass(const Expr &size, const KernelParam &) { return value(size); }
  int32_t pass(const TensorMap &map, const KernelParam &param) {
    const int size = byteSize(param.type);
    Shape strideBytes;
    for (const Expr &stride : map.strides)
      strideBytes.push_back(stride * size);
    const Shape whole(param.box->extents.begin(), param.box->extents.end());
    const Shape steps(param.box->pixelSteps.begin(), param.box->pixelSteps.end());
    return out.record(RtTensorMap{slotOf(map.buffer), int(param.type), value(map.start * size),
                                  value(map.extents), value(strideBytes),
                                  value(map.box.empty() ? whole : map.box), param.box->swizzleBytes,
                                  value(steps), value(map.lowerCorner), value(map.upperCorner)});
  }
  int32_t pass(const HostValue &host, const KernelParam &) {
    if (host.kind == HostValue::Kind::Scalar)
      return read(abi.inputs[host.input], host.part);
    return readOwn(host.kind == HostValue::Kind::Seed ? "seed" : "offset");
  }

  RtList write(const Steps &steps) {
    std::vector<RtStep> written;
    for (const Step &step : steps)
      written.push_back(std::visit(*this, step));
    return out.list(written);
  }

  const Plan &plan;
  const EntryAbi &abi;
  Shared &shared;
  TableWriter &out;
  ExprWriter value;
  Checks checks;
  std::vector<int32_t> slots; ///< The buffers of the stage that is being written.
  int repeatDepth = 0;
};

RtList writeKernels(const Module &module, Shared &shared) {
  std::vector<RtKernel> kernels;
  for (const Kernel *kernel : module.kernels()) {
    std::vector<RtParam> params;
    for (const KernelParam &param : kernel->params)
      params.push_back({param.itemBytes(), param.itemCount()});
    shared.kernels.emplace(kernel->name, kernels.size());
    kernels.push_back({shared.out.text(kernel->name), kernel->threads, kernel->clusterSize,
                       kernel->maxSharedBytes, kernel->launchesEarly, kernel->streamsWeights,
                       isArchitectureSpecific(*kernel), shared.out.list(params)});
  }
  return shared.out.list(kernels);
}

void writeState(const StateAbi &state, TableWriter &out, RtTables &tables) {
  ExprWriter value(out);
  Checks checks(out, value);
  const auto field = [&](size_t i) { return out.leaf(RtOpStateField, state.fields[i].offset); };
  for (size_t i = 0; i < state.symbols.size(); ++i) {
    value.define(state.symbols[i].name, field(state.tensors.size() + i));
    checks.add(state.symbols[i]);
  }
  for (size_t i = 0; i < state.tensors.size(); ++i)
    checks.add(state.tensors[i], field(i));
  tables.stateChecks = out.list(checks.checks);
  tables.stateTensors = out.list(checks.tensors);
}

std::vector<std::string> namesOf(const Parameter &weight) {
  std::vector<std::string> names = weight.aliases;
  names.insert(names.begin(), weight.name);
  return names;
}

void writeWeights(const WeightLayout &layout, int firstPreparation, TableWriter &out,
                  RtTables &tables) {
  ExprWriter value(out);
  std::map<std::string, int32_t> places; // First the weight that has each name, then its place.
  for (int i = 0; i < std::ssize(layout.weights); ++i)
    for (const std::string &name : namesOf(layout.weights[i]))
      places[name] = i;
  std::vector<RtWeightName> names;
  for (auto &[name, place] : places)
    names.push_back({out.text(name), std::exchange(place, names.size())});

  std::vector<RtWeight> weights;
  for (const Parameter &weight : layout.weights) {
    std::vector<int32_t> own;
    for (const std::string &name : namesOf(weight))
      own.push_back(places.at(name));
    weights.push_back({out.list(own), int(weight.type), byteSize(realType(weight.type)),
                       value(weight.shape), value(product(weight.shape) * byteSize(weight.type)),
                       -1});
  }
  std::vector<RtPrepared> prepared;
  for (const PreparedTensor &tensor : layout.tensors) {
    if (tensor.weight >= 0)
      weights[tensor.weight].prepared = static_cast<int32_t>(prepared.size());
    prepared.push_back({value(tensor.bytes), value(tensor.offset), tensor.parent, tensor.weight,
                        tensor.preparation < 0 ? -1 : firstPreparation + tensor.preparation,
                        out.list(tensor.sources)});
  }
  tables.weightNames = out.list(names);
  tables.weights = out.list(weights);
  tables.prepared = out.list(prepared);
}

} // namespace

Tables encodeTables(const Abi &abi) {
  const Module &module = abi.module;
  Shared shared;
  RtTables tables{.sm = module.target().sm, .callsLibrary = module.callsLibrary()};
  tables.kernels = writeKernels(module, shared);
  std::vector<RtEntry> entries;
  for (size_t i = 0; i < module.entries.size(); ++i)
    entries.push_back(PlanWriter(module.entries[i], abi.entries[i], shared).write());
  for (size_t i = 0; i < module.preparations.size(); ++i)
    entries.push_back(PlanWriter(module.preparations[i], abi.preparations[i], shared).write());
  tables.entries = shared.out.list(entries);
  writeState(abi.state, shared.out, tables);
  if (module.weights)
    writeWeights(*module.weights, static_cast<int>(module.entries.size()), shared.out, tables);
  return {std::move(shared.out).finish(tables), std::move(shared.constants)};
}

} // namespace fusec::host
