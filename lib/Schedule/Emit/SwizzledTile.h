// A matrix in shared memory, laid out as TMA and the tensor cores expect it.
#pragma once

#include "KernelBuilder.h"

namespace fusec {

/// The lines are cut into panels of `panelBytes`, and the panels follow each other. Within a panel,
/// the 16-byte chunks of each line are permuted, so that eight lines spread one column of chunks
/// over all banks. With panels of 128 bytes, chunk `c` of line `l` lies at place `c ^ (l % 8)`:
///
///     line 0:  0 1 2 3 4 5 6 7
///     line 1:  1 0 3 2 5 4 7 6
///     line 2:  2 3 0 1 6 7 4 5
struct SwizzledTile {
  Expr start; ///< In bytes; a multiple of eight lines of a panel.
  DType type = DType::BF16;
  int lines = 0;
  int panelBytes = 128;

  int panelWidth() const { return panelBytes / byteSize(type); }
  /// Up to the end of its chunk, the elements that follow this one do so in memory too.
  Address at(KernelBuilder &b, const Expr &line, const Expr &column) const;
  /// For the instructions that apply the swizzle themselves.
  Address unswizzled(KernelBuilder &b, const Expr &line, const Expr &column) const;
};

} // namespace fusec
