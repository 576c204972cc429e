// A window whose neighbouring pixels share their inputs along its last axis.
//
// A step loads the run of the image that a tile's pixels cover, with the *halo* that their taps
// reach beyond it, and multiplies all taps of that axis from there. With three taps, a tile of six
// pixels that crosses into the next row of the image loads ten, and not eighteen:
//
//     pixels:    a b c d     e f
//     loaded:  . . . . . . . . . .
#pragma once

#include "../Emit/Tiling.h"
#include "MatmulTiling.h"

namespace fusec {

/// The elements of a vector, which is the unit of every copy.
inline int lanesOf(DType type) { return mostVectorBytes / byteSize(type); }

struct Halo {
  size_t operand = 0; ///< The image: 0 for the left, and 1 for the right.
  Expr width;         ///< The pixels in a row of the result.
  int step = 1;       ///< From one of those to the next, in the image's pixels.
  Expr stride;        ///< Of the image's pixels.
  int channels = 0;   ///< Of each.
  int taps = 0;
  int reach = 0;              ///< The furthest tap's distance.
  std::optional<int> tapAxis; ///< Without it, the channels run on into the next pixels.
  int line = 0;               ///< The part of K that these taps and channels take.
  int usedLine = 0;           ///< The rest of it is 0.
  Expr first, end;            ///< The elements of an image's row that exist.
  std::vector<Expr> required;

  /// The inputs that a row has beyond those of its pixels, in steps.
  int gap() const { return reach / step; }
  /// How often a tile of so many pixels can go on in the next row. A symbolic width may be half its
  /// hint.
  int crossings(int pixels) const;
  /// The image's pixels that such a tile loads.
  int loadedPixels(int pixels) const { return (pixels + (crossings(pixels) + 1) * gap()) * step; }
};

/// For a single product, if one factor is such a window in whole vectors.
std::optional<Halo> findHalo(const Matmul &matmul, std::span<const Operand> operands);

/// The conditions under which the other factor has all of K in a row, in whole vectors. None if
/// they fail at the hints.
std::optional<std::vector<Expr>> requireDenseWeights(const Matmul &matmul, const Operand &weights);

} // namespace fusec
