// What running a plan takes on any device: placing the tensors and resolving the launches.
#include "fusec/Run/Runner.h"

#include <algorithm>
#include <bit>

namespace fusec {
namespace {

constexpr int64_t maxTensorBytes = int64_t{1} << 62;

size_t tensorSize(const Parameter &tensor, const SymbolValues &symbols) {
  if (tensor.isHostScalar)
    return 0;
  const int64_t elements = evaluate(spannedElements(tensor.shape, tensor.strides), symbols);
  if (elements < 0 || elements > maxTensorBytes / byteSize(tensor.type))
    fail(tensor.loc, "the size of {} is out of range", tensor.name);
  return elements * byteSize(tensor.type);
}

size_t skew(const Parameter &tensor, const Invocation &invocation) {
  return invocation.misaligned ? byteSize(tensor.type) : 0;
}

uint64_t hostValueBits(const Interface &interface, const Invocation &invocation,
                       const HostValue &value) {
  if (value.kind != HostValue::Kind::Scalar)
    return value.kind == HostValue::Kind::Seed ? invocation.seed : invocation.offset;
  const Parameter &input = interface.inputs[value.input];
  const auto found = invocation.scalars.find(value.input);
  if (found == invocation.scalars.end())
    fail(input.loc, "the scalar {} has no value", input.name);
  const double part = found->second[value.part];
  return input.type == DType::Bool ? part != 0 : std::bit_cast<uint64_t>(part);
}

} // namespace

Runner::~Runner() = default;

PlanInputs Runner::planInputs(const Invocation &invocation) const {
  checkSymbols(plan.interface, invocation.symbols);
  PlanInputs inputs{invocation.symbols};
  inputs.symbols[smCountName] = multiprocessors();
  for (int kernel = 0; kernel < std::ssize(plan.kernels); ++kernel)
    inputs.runnableKernels.push_back(canRun(kernel));
  inputs.hostValue = [&](const HostValue &value) {
    return hostValueBits(plan.interface, invocation, value);
  };
  inputs.canMultiply = [this](const ResolvedProduct &product) { return canMultiply(product); };
  return inputs;
}

std::vector<ForcedVariants> Runner::coverVariants(const Invocation &invocation,
                                                  int64_t mostThreads) const {
  PlanInputs inputs = planInputs(invocation);
  // Of an address, only the alignment matters here.
  const auto lowBits = [&](const Parameter &tensor) {
    return tensorSize(tensor, inputs.symbols) == 0 ? 0 : skew(tensor, invocation);
  };
  for (const Buffer &buffer : plan.buffers) {
    uint64_t &address = inputs.addresses.emplace_back();
    if (buffer.kind == Buffer::Kind::Input)
      address = lowBits(plan.interface.inputs[buffer.index]);
    if (buffer.kind == Buffer::Kind::Output)
      address = lowBits(plan.interface.outputs[buffer.index]);
  }
  std::vector<ForcedVariants> runs = fusec::coverVariants(plan, inputs);
  std::erase_if(runs, [&](const ForcedVariants &forced) {
    int64_t threads = 0;
    for (const auto &step : resolve(plan, inputs, forced).launches)
      if (const auto *launch = std::get_if<ResolvedLaunch>(&step))
        threads += launch->blocks * plan.kernels[launch->launch->kernel].threads;
    return !forced.empty() && threads > mostThreads;
  });
  return runs;
}

Runner::Allocation Runner::place(size_t size, size_t skew, std::span<const std::byte> contents) {
  if (size == 0)
    return {};
  const uint64_t address = allocate(size + skew) + skew;
  if (!contents.empty())
    upload(address, contents);
  return {address, size};
}

TensorBytes Runner::fetch(Allocation allocation) {
  TensorBytes bytes(allocation.size);
  if (!bytes.empty())
    download(bytes, allocation.address);
  return bytes;
}

Runner::Staged Runner::placeTensors(const Invocation &invocation) {
  const Interface &interface = plan.interface;
  ensure(invocation.inputs.size() == interface.inputs.size(), "each input has its bytes");
  Staged staged;
  for (size_t i = 0; i < interface.inputs.size(); ++i) {
    const Parameter &input = interface.inputs[i];
    const TensorBytes &bytes = invocation.inputs[i];
    ensure(bytes.size() == tensorSize(input, invocation.symbols), "an input's bytes fit its shape");
    staged.inputs.push_back(place(bytes.size(), skew(input, invocation), bytes));
  }
  for (const Parameter &output : interface.outputs)
    staged.outputs.push_back(
        place(tensorSize(output, invocation.symbols), skew(output, invocation)));
  const std::array<std::byte, sizeof(RunResult::status)> zero{};
  staged.status = place(zero.size(), 0, zero);
  return staged;
}

Runner::Staged Runner::stage(const Invocation &invocation, const ForcedVariants &forced) {
  PlanInputs inputs = planInputs(invocation);
  Staged staged = placeTensors(invocation);
  const auto placeCopy = [&](auto data) {
    return place(data.size_bytes(), 0, std::as_bytes(data));
  };
  const Allocation workspace = place(evaluate(plan.workspaceBytes, inputs.symbols), 0);
  const Allocation constants = placeCopy(std::span(plan.constants));
  const Allocation deviceOffset =
      invocation.deviceOffset ? placeCopy(std::span(&*invocation.deviceOffset, 1)) : Allocation{};

  // The buffer of a variant that is illegal for these sizes may lie outside the workspace.
  const auto partOf = [&](Allocation whole, const Buffer &buffer) -> Allocation {
    const auto size = static_cast<int64_t>(whole.size);
    const int64_t offset = std::clamp<int64_t>(evaluate(buffer.offset, inputs.symbols), 0, size);
    const int64_t bytes =
        std::clamp<int64_t>(evaluate(buffer.bytes, inputs.symbols), 0, size - offset);
    return bytes == 0 ? Allocation{} : Allocation{whole.address + offset, size_t(bytes)};
  };
  for (const Buffer &buffer : plan.buffers) {
    Allocation &allocation = staged.buffers.emplace_back();
    switch (buffer.kind) {
    case Buffer::Kind::Input: allocation = staged.inputs[buffer.index]; break;
    case Buffer::Kind::Output: allocation = staged.outputs[buffer.index]; break;
    case Buffer::Kind::Workspace: allocation = partOf(workspace, buffer); break;
    case Buffer::Kind::Constant: allocation = partOf(constants, buffer); break;
    case Buffer::Kind::DeviceOffset: allocation = deviceOffset; break;
    case Buffer::Kind::DeviceStatus: allocation = staged.status; break;
    }
    inputs.addresses.push_back(allocation.address);
  }
  staged.resolved = resolve(plan, inputs, forced);
  return staged;
}

void Runner::follow(const Staged &staged, std::span<const ResolvedStep> steps) {
  const auto isLoop = [](const ResolvedStep &step) {
    return std::holds_alternative<ResolvedLoop>(step);
  };
  for (;;) {
    const auto head = std::ranges::find_if(steps, isLoop);
    execute(staged, {steps.begin(), head});
    if (head == steps.end())
      return;
    const auto &loop = std::get<ResolvedLoop>(*head);
    steps = {head + 1, steps.end()};
    while (fetch(staged.buffers[loop.flag.index]).at(0) != std::byte{})
      follow(staged, steps.first(loop.length));
    steps = steps.subspan(loop.length);
  }
}

RunResult Runner::run(const Invocation &invocation, const ForcedVariants &forced) {
  releaseMemory();
  const Staged staged = stage(invocation, forced);
  follow(staged, staged.resolved.launches);

  RunResult result;
  for (Allocation output : staged.outputs)
    result.outputs.push_back(fetch(output));
  for (int i = 0; i < std::ssize(staged.inputs); ++i)
    if (plan.interface.inputs[i].isUpdated)
      result.updatedInputs[i] = fetch(staged.inputs[i]);
  download(std::as_writable_bytes(std::span(&result.status, 1)), staged.status.address);
  for (const Variant *variant : staged.resolved.variants)
    result.variants.push_back(variant->label);
  result.launches = static_cast<int>(staged.resolved.launches.size());
  return result;
}

} // namespace fusec
