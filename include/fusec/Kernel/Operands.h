// What the kernel IR's instructions take: registers and addresses.
#pragma once

#include "fusec/Support/DType.h"

#include <compare>
#include <cstdint>

namespace fusec {

constexpr int warpSize = 32;

/// A scalar, assigned once and visible to the end of the body that defines it.
struct Reg {
  int id = -1;

  explicit operator bool() const { return id >= 0; }
  auto operator<=>(const Reg &) const = default;
};

enum class Space : uint8_t { Global, Shared };

/// The address `base + (offset + displacement) * sizeof(type)`. An access to n elements covers a
/// power of two of at most 16 bytes, and is aligned to it.
struct Address {
  Space space = Space::Global;
  DType type = DType::F32; ///< A bool takes one byte.
  Reg base;                ///< Global: an i64 pointer. Shared: an i32 count of bytes.
  Reg offset;              ///< Signed i32 or i64; optional.
  int64_t displacement = 0;
  Reg clusterRank; ///< Optional i32: reach the shared memory of that block of the cluster.
};

} // namespace fusec
