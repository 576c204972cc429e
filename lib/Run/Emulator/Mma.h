// The arithmetic of tensor cores, which `mma.sync` and `wgmma` share.
#pragma once

#include "fusec/Kernel/Mma.h"

#include <array>
#include <span>

namespace fusec::emulator {

/// A row of the left factor, or a column of the right.
using FactorLine = std::array<std::byte, mmaKBytes>;

/// Puts a lane's word of a fragment into a line, in its first or second half.
void placeWord(FactorLine &line, int half, int lane, uint32_t word);
/// Likewise for its four words of a warp's 16 rows.
void placeLeftFragments(std::span<FactorLine> rows, int lane, std::span<const uint32_t> words);

class MmaProduct {
public:
  MmaProduct(DType leftType, std::span<const FactorLine> rows, DType rightType,
             std::span<const FactorLine> columns);

  /// Adds to the bits of a thread's sum number `index`. Threads count from the first of the warp or
  /// warpgroup.
  uint32_t addTo(uint32_t sum, int thread, int index) const;

private:
  size_t k;
  bool isInteger;
  std::vector<double> left, right;
};

} // namespace fusec::emulator
