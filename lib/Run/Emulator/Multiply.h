// What the emulator does in place of a call of cuBLASLt.
#pragma once

#include "fusec/Runtime/Runtime.h"

#include <cstddef>
#include <functional>
#include <span>

namespace fusec::emulator {

/// Sums in f64. `bytesOf` gives the memory of a buffer, and no matrix may leave its own.
void multiply(const RtProduct &product, const RtMatmul &matmul,
              const std::function<std::span<std::byte>(RtSlot)> &bytesOf);

} // namespace fusec::emulator
