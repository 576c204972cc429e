// Does what a C program does around a stub: places the tensors, fills the structs and launches.
#include "fusec/Run/Runner.h"

#include "fusec/Runtime/Weights.h"

#include <algorithm>
#include <cstring>

namespace fusec {
namespace {

constexpr int64_t maxTensorBytes = int64_t{1} << 62;

size_t tensorSize(const Parameter &tensor, const SymbolValues &symbols) {
  if (tensor.isHostScalar || tensor.role == InputRole::Weight)
    return 0;
  const int64_t elements = evaluate(spannedElements(tensor.shape, tensor.strides), symbols);
  if (elements < 0 || elements > maxTensorBytes / byteSize(tensor.type))
    fail(tensor.loc, "the size of {} is out of range", tensor.name);
  return elements * byteSize(tensor.type);
}

template <typename T> std::span<const std::byte> bytesOf(const T &value) {
  return std::as_bytes(std::span(&value, 1));
}

} // namespace

Runner::Runner(Module given)
    : module(std::move(given)), interface(module.entries.front().interface), abi(module),
      tables(host::encodeTables(abi)) {}

Runner::~Runner() = default;

void Runner::open(const RtDevice &device, void *context, std::string binary, std::string text,
                  std::string portableText) {
  cubin = std::move(binary);
  ptx = std::move(text);
  portablePtx = std::move(portableText);
  image = {tables.words.data(),     cubin.c_str(),           ptx.c_str(),
           tables.constants.data(), tables.constants.size(), portablePtx.c_str()};
  loaded.context = context;
  const int status = rtOpen(&loaded, &device, &image, 1);
  if (status != RtSuccess)
    close();
  check(status);
}

void Runner::close() {
  for (uint64_t address : weights)
    loaded.device->release(&loaded, address);
  rtClose(&loaded);
}

void Runner::check(int status) const {
  if (status >= RtErrorDriver)
    throwDeviceFailure(status);
  if (status != RtSuccess)
    fail({}, "{}", std::ranges::find(abi.statuses, status, &host::Status::value)->message);
}

void Runner::setWeights(const NamedTensors &tensors, bool misaligned) {
  struct Given {
    const char *name;
    uint64_t address;
    size_t bytes;
  };
  std::vector<Given> list;
  for (const Parameter &weight : module.weights.value().weights) {
    const std::string &bytes = tensors.at(weight.name).bytes;
    Given &given = list.emplace_back(Given{weight.name.c_str(), 0, bytes.size()});
    if (bytes.empty())
      continue;
    const size_t skew = misaligned ? byteSize(weight.type) : 0;
    check(loaded.device->allocate(&loaded, skew + bytes.size(), &given.address));
    weights.push_back(given.address);
    given.address += skew;
    check(loaded.device->upload(&loaded, given.address, bytes.data(), bytes.size()));
  }
  check(rtSetWeights(&loaded, list.data(), list.size(),
                     [](const void *all, size_t number, const void **data, size_t *bytes) {
                       const Given &given = static_cast<const Given *>(all)[number];
                       std::memcpy(data, &given.address, sizeof *data);
                       *bytes = given.bytes;
                       return given.name;
                     }));
}

void Runner::fillStructs(Staged &staged, const Invocation &invocation) const {
  const host::EntryAbi &entry = abi.entries.front();
  staged.args.resize(entry.bytes);
  staged.state.resize(abi.state.bytes);
  const auto set = [&](host::FieldRef ref, std::span<const std::byte> bytes) {
    if (ref.field)
      std::ranges::copy(bytes, &(ref.isInState ? staged.state : staged.args)[ref.field->offset]);
  };
  for (const auto &[name, field] : entry.symbols)
    set(field, bytesOf(invocation.symbols.at(name)));
  for (int i = 0; i < std::ssize(interface.inputs); ++i) {
    const Parameter &input = interface.inputs[i];
    const auto scalar = invocation.scalars.find(i);
    if (!input.isHostScalar)
      set(entry.inputs[i], bytesOf(staged.inputs[i].address));
    else if (isInteger(input.type))
      continue;
    else if (scalar == invocation.scalars.end())
      fail(input.loc, "the scalar {} has no value", input.name);
    else if (input.type == DType::Bool)
      set(entry.inputs[i], bytesOf(scalar->second[0] != 0));
    else
      set(entry.inputs[i],
          std::as_bytes(std::span(scalar->second).first(entry.inputs[i].field->count)));
  }
  for (size_t i = 0; i < staged.outputs.size(); ++i)
    set(entry.outputs[i], bytesOf(staged.outputs[i].address));
  set({entry.own("seed")}, bytesOf(invocation.seed));
  set({entry.own("offset")}, bytesOf(invocation.offset));
  set({entry.own("device_offset")}, bytesOf(staged.deviceOffset.address));
  set({entry.own("device_status")}, bytesOf(staged.status.address));
  set({entry.own("state")}, bytesOf(staged.state.data()));
}

Runner::Staged Runner::arrange(const Invocation &invocation, const Placer &place) const {
  checkSymbols(interface, invocation.symbols);
  const auto placeTensor = [&](const Parameter &tensor, std::span<const std::byte> contents) {
    const size_t size = tensorSize(tensor, invocation.symbols);
    return size == 0 ? Allocation{}
                     : place(size, invocation.misaligned ? byteSize(tensor.type) : 0, contents);
  };
  Staged staged;
  for (size_t i = 0; i < interface.inputs.size(); ++i)
    staged.inputs.push_back(placeTensor(interface.inputs[i], i < invocation.inputs.size()
                                                                 ? std::span(invocation.inputs[i])
                                                                 : std::span<const std::byte>()));
  for (const Parameter &output : interface.outputs)
    staged.outputs.push_back(placeTensor(output, {}));
  staged.status = place(sizeof(RunResult::status), 0, bytesOf(int32_t{0}));
  if (invocation.deviceOffset)
    staged.deviceOffset = place(sizeof(uint64_t), 0, bytesOf(*invocation.deviceOffset));
  fillStructs(staged, invocation);
  const size_t workspace = rtWorkspaceSize(&loaded, 0, staged.args.data());
  if (workspace != 0 && workspace != SIZE_MAX) // The launch says what is wrong.
    staged.workspace = place(workspace, 0, {});
  return staged;
}

Runner::Staged Runner::stage(const Invocation &invocation) {
  ensure(invocation.inputs.size() == interface.inputs.size(), "each input has its bytes");
  for (size_t i = 0; i < interface.inputs.size(); ++i)
    ensure(invocation.inputs[i].size() == tensorSize(interface.inputs[i], invocation.symbols),
           "an input's bytes fit its shape");
  return arrange(invocation, [&](size_t size, size_t skew, std::span<const std::byte> contents) {
    const uint64_t address = allocate(size + skew) + skew;
    if (!contents.empty())
      check(loaded.device->upload(&loaded, address, contents.data(), contents.size()));
    return Allocation{address, size};
  });
}

void Runner::enqueue(const Staged &staged, const ForcedVariants &forced, void *stream) {
  check(launchForcing(loaded, staged.args.data(), staged.workspace.address, stream, forced));
}

Rehearsal Runner::rehearse(const Invocation &invocation, const ForcedVariants &forced) const {
  const Staged staged = arrange(invocation, [](size_t size, size_t skew, auto) {
    return Allocation{RtAlignmentBytes + skew, size};
  });
  return fusec::rehearse(loaded, staged.args.data(), staged.workspace.address, forced);
}

std::vector<ForcedVariants> Runner::coverVariants(const Invocation &invocation,
                                                  int64_t mostThreads) const {
  std::vector<ForcedVariants> runs = fusec::coverVariants(
      [&](const ForcedVariants &forced) { return rehearse(invocation, forced); });
  std::erase_if(runs, [&](const ForcedVariants &forced) {
    return !forced.empty() && rehearse(invocation, forced).threads > mostThreads;
  });
  return runs;
}

TensorBytes Runner::fetch(Allocation allocation) const {
  TensorBytes bytes(allocation.size);
  if (!bytes.empty())
    check(
        loaded.device->download(&loaded, bytes.data(), allocation.address, bytes.size(), nullptr));
  return bytes;
}

RunResult Runner::run(const Invocation &invocation, const ForcedVariants &forced) {
  releaseMemory();
  const Staged staged = stage(invocation);
  enqueue(staged, forced);

  Rehearsal notes = rehearse(invocation, forced);
  RunResult result{.variants = std::move(notes.labels), .launches = notes.launches};
  for (Allocation output : staged.outputs)
    result.outputs.push_back(fetch(output));
  for (int i = 0; i < std::ssize(staged.inputs); ++i)
    if (interface.inputs[i].isUpdated)
      result.updatedInputs[i] = fetch(staged.inputs[i]);
  std::memcpy(&result.status, fetch(staged.status).data(), sizeof result.status);
  return result;
}

} // namespace fusec
