// Where in the launch plan's buffers each tensor lives.
#pragma once

#include "fusec/Fusion/Nest.h"
#include "fusec/Kernel/Plan.h"

namespace fusec {

class Buffers {
public:
  Buffers(std::vector<NestTensor> tensors, Plan &plan);

  /// Versions of a tensor that overwrite each other share one buffer.
  BufferRef of(int tensor);
  /// The tensor's buffer, if a kernel has asked for it.
  std::optional<BufferRef> find(int tensor) const;
  /// The same for all versions that share a buffer.
  int ownerOf(int tensor) const { return owners[tensor]; }
  /// The caller's optional pointer of that kind.
  BufferRef optional(Buffer::Kind kind);
  /// The part of the workspace that all library calls use.
  BufferRef libraryScratch();
  /// Whether a launch need not check that the buffer's address is a multiple of `bytes`.
  bool isAlwaysAligned(BufferRef buffer, int bytes) const;
  /// Elements from the tensor's first to its last.
  Expr span(int tensor) const;
  int addTemporary(std::string name, DType type, const Expr &capacity);
  /// Named after the tensor that it helps to make or to read.
  int addTemporary(int owner, std::string_view role, DType type, const Expr &capacity) {
    return addTemporary(fmt::format("{}.{}", all[owner].name, role), type, capacity);
  }
  const std::vector<NestTensor> &tensors() const { return all; }
  const Interface &interface() const { return plan.interface; }

private:
  BufferRef add(Buffer buffer);

  std::vector<NestTensor> all;
  std::vector<int> owners; ///< The version of each tensor that decides where all of them live.
  Plan &plan;
  std::map<int, BufferRef> byOwner;
  std::map<Buffer::Kind, BufferRef> optionals;
  std::optional<BufferRef> scratch;
};

} // namespace fusec
