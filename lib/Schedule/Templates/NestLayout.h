// What templates need to know of a nest in order to tile it.
#pragma once

#include "../Emit/Tiling.h"

#include "fusec/Fusion/Form.h"

namespace fusec {

constexpr int lineBytes = 128;
constexpr int mostVectorLanes = 16;

/// How a variant reads the contiguous dimension.
struct Vectors {
  std::string label;
  Nest nest; ///< With what `required` says made visible.
  int lanes = 1;
  std::optional<Expr> peelTo;
  Expr required = 1;
  bool isAligned = false;  ///< Rows start on whole vectors.
  bool isFallback = false; ///< Legal at all sizes and alignments.
  bool isStaged = false;   ///< Single points, which reach global memory as vectors.
  /// Every access that varies both along and across the rows is staged.
  bool isWhollyStaged = false;

  /// A tiling without dimensions, with the rules that go with these vectors.
  Tiling tiling() const;
};

struct NestLayout {
  NestLayout(Nest nest, const std::vector<NestTensor> &tensors);

  /// Those of `axes` that are not unrolled, outermost first.
  std::vector<int> ordered(AxisSet axes) const;
  /// The lanes that fill 16 bytes along `axis`.
  int lanesAlong(int axis) const;
  /// The vector forms for a dimension of `axes`, best first, without the fallback.
  std::vector<Vectors> vectors(AxisSet axes, bool mayPeel,
                               int mostPeeledLanes = mostVectorLanes) const;
  Vectors fallback() const;
  /// Adds a dimension for each unrolled axis.
  void addUnrolled(Tiling &tiling) const;
  Expr spread(AxisSet axes) const { return nest.size(axes & ~unrolled); }
  int unrolledPoints(AxisSet axes) const;
  /// The points that a thread can hold without its code or registers growing too large.
  int pointBudget() const;

  Nest nest;
  Form form;
  std::vector<Access> major; ///< The accesses that move most of the bytes, largest first.
  bool hasMinorRowLoads = false;
  AxisSet unrolled = 0; ///< Short axes that each thread holds whole.
  int contiguous = -1;
  int crosswise = -1; ///< An axis that other major accesses are contiguous along, if any.
  int loadedBytesPerPoint = 0;
};

int bytesPerPoint(const Nest &nest, std::span<const int> loads);
int powerOfTwoAtLeast(int64_t value);
inline int divideUp(int64_t value, int64_t by) { return static_cast<int>((value + by - 1) / by); }

} // namespace fusec
