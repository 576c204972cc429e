// Buffers are made when a kernel first asks for them. Those in the workspace get their places
// later.
#include "Buffers.h"

namespace fusec {

using Role = NestTensor::Role;

Buffers::Buffers(std::vector<NestTensor> tensors, Plan &plan)
    : all(std::move(tensors)), plan(plan) {
  // A copy that makes room for a version is added after it, so the chains are walked.
  owners.assign(all.size(), -1);
  for (int tensor = 0; tensor < static_cast<int>(all.size()); ++tensor) {
    int first = tensor;
    while (all[first].overwrites >= 0 && owners[first] < 0)
      first = all[first].overwrites;
    owners[tensor] = owners[first] >= 0 ? owners[first] : first;
  }
  std::map<int, int> outputs;
  for (int tensor = 0; tensor < static_cast<int>(all.size()); ++tensor)
    if (all[tensor].role == Role::Output)
      outputs[owners[tensor]] = tensor;
  for (int &owner : owners)
    if (auto output = outputs.find(owner); output != outputs.end())
      owner = output->second;
}

BufferRef Buffers::add(Buffer buffer) {
  plan.buffers.push_back(std::move(buffer));
  return {static_cast<int>(plan.buffers.size()) - 1};
}

std::optional<BufferRef> Buffers::find(int tensor) const {
  auto found = byOwner.find(owners[tensor]);
  return found == byOwner.end() ? std::nullopt : std::optional(found->second);
}

BufferRef Buffers::of(int tensor) {
  if (std::optional<BufferRef> made = find(tensor))
    return *made;
  int owner = owners[tensor];
  const NestTensor &home = all[owner];
  Buffer buffer{.index = home.index, .name = home.name};
  if (home.role == Role::Input || home.role == Role::Output) {
    buffer.kind = home.role == Role::Input ? Buffer::Kind::Input : Buffer::Kind::Output;
  } else if (home.role == Role::Subview) {
    buffer = {Buffer::Kind::Subview, of(home.parent).index, home.start * byteSize(home.type),
              span(owner) * byteSize(home.type), home.name};
  } else if (home.role == Role::Constant) {
    constexpr size_t alignment = 256;
    plan.constants.resize((plan.constants.size() + alignment - 1) / alignment * alignment);
    buffer = {Buffer::Kind::Constant, 0, std::ssize(plan.constants), std::ssize(*home.bytes),
              home.name};
    plan.constants += *home.bytes;
  } else {
    buffer = {Buffer::Kind::Workspace, 0, 0, span(owner) * byteSize(home.type), home.name};
  }
  return byOwner[owner] = add(std::move(buffer));
}

BufferRef Buffers::optional(Buffer::Kind kind) {
  if (!optionals.contains(kind))
    optionals[kind] =
        add({.kind = kind,
             .name = kind == Buffer::Kind::DeviceOffset ? "device_offset" : "device_status"});
  return optionals[kind];
}

BufferRef Buffers::libraryScratch() {
  // With less, cuBLASLt leaves out some of its fast algorithms.
  const int64_t mebibytes = plan.target.sm >= 90 ? 32 : 4;
  if (!scratch)
    scratch = add({Buffer::Kind::Workspace, 0, 0, mebibytes << 20, "library.scratch"});
  return *scratch;
}

bool Buffers::isAlwaysAligned(BufferRef reference, int bytes) const {
  const Buffer &buffer = plan.buffers[reference.index];
  if (buffer.kind == Buffer::Kind::Input)
    return plan.interface.inputs[buffer.index].alignment % bytes == 0;
  return buffer.kind != Buffer::Kind::Output && buffer.kind != Buffer::Kind::Subview;
}

Expr Buffers::span(int tensor) const {
  return spannedElements(all[tensor].shape, all[tensor].strides);
}

int Buffers::addTemporary(std::string name, DType type, const Expr &capacity) {
  int tensor = static_cast<int>(all.size());
  all.push_back({std::move(name), type, {capacity}, {1}});
  owners.push_back(tensor);
  return tensor;
}

} // namespace fusec
