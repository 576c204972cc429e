// Gathers a thread's accesses to single elements into as few wide ones as alignment allows.
#pragma once

#include "KernelBuilder.h"

namespace fusec {

struct Element {
  int tensor = 0;
  DType type = DType::F32;
  Expr offset;
  Reg mask;
  bool hasMargin = false; ///< A vector's worth of its tensor follows it.
};

/// Consecutive elements under one mask.
struct Chunk {
  Element first;
  /// For each lane, the positions in the list of elements that lie there.
  std::vector<std::vector<size_t>> lanes;
  bool isUnaligned = false;

  int count() const { return static_cast<int>(lanes.size()); }
  int bytes() const { return count() * byteSize(first.type); }
};

struct VectorRules {
  int maxBytes = 16;
  /// Whether a variant may require symbolic strides to be multiples of its vectors.
  bool mayRequire = true;
  /// Whether a chunk may cover elements that nobody asked for, between some that were.
  bool allowsHoles = false;
};

/// In the order in which the elements first appear.
std::vector<Chunk> vectorize(KernelBuilder &b, std::span<const Element> elements,
                             VectorRules rules);

} // namespace fusec
