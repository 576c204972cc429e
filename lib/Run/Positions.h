// Walking the positions of a tensor whose sizes are known.
#pragma once

#include "fusec/Expr/Shape.h"

#include <algorithm>

namespace fusec {

using Extents = std::vector<int64_t>;

inline Extents extentsOf(std::span<const Expr> sizes, const SymbolValues &symbols) {
  Extents extents;
  for (const Expr &size : sizes)
    extents.push_back(evaluate(size, symbols));
  return extents;
}

/// For the extents of a tensor that exists, so that nothing overflows.
inline int64_t elementCount(std::span<const int64_t> extents) {
  uint64_t count = 1;
  for (int64_t extent : extents)
    count *= extent;
  return static_cast<int64_t>(count);
}

/// Calls `visit(position, coordinates)` for each element, in row-major order.
template <typename Visit> void forEachElement(const Extents &extents, Visit visit) {
  Extents coordinates(extents.size());
  for (int64_t position = 0, count = elementCount(extents); position < count; ++position) {
    visit(position, coordinates);
    for (size_t axis = extents.size(); axis-- > 0 && ++coordinates[axis] == extents[axis];)
      coordinates[axis] = 0;
  }
}

/// Each element's offset under `strides`, in row-major order.
inline std::vector<int64_t> elementOffsets(const Extents &extents, const Extents &strides) {
  std::vector<int64_t> offsets(elementCount(extents));
  forEachElement(extents, [&](int64_t position, const Extents &coordinates) {
    for (size_t axis = 0; axis < extents.size(); ++axis)
      offsets[position] += coordinates[axis] * strides[axis];
  });
  return offsets;
}

} // namespace fusec
