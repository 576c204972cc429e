// How a product is dealt to blocks and warps.
#pragma once

#include "Operands.h"

namespace fusec {

/// A warp holds its sums in strips of this many rows.
constexpr int stripRows = 16;
/// One producer, and two that multiply.
constexpr int consumerWarpgroups = 2;
constexpr int warpgroupRows = 64;

/// Up to so many parts of K are added by a pointwise kernel, and more by a reduction.
constexpr int unrolledSplits = 8;

/// What a step loads of an image that has a `Halo`.
struct HaloTiling {
  size_t operand = 0;
  int loadedPixels = 0;
  int channels = 0;
  bool isContiguous = false; ///< One pixel's channels run on into the next's.

  bool operator==(const HaloTiling &) const = default;
};

struct MatmulTiling {
  Engine engine = Engine::Warpgroups;
  int rows = 128, columns = 128; ///< Of a tile of each product.
  int k = 64;                    ///< The elements of one step along K.
  int stages = 3;
  /// If not 0, K is split until the tiles make this many waves. A second kernel adds the parts.
  int splitWaves = 0;
  int mostSplits = unrolledSplits;
  int blocksPerSm = 1;

  /// Each warpgroup has tiles of its own, and does one's epilogue while the other multiplies.
  /// Otherwise they share each tile's rows.
  bool takesTurns = false;
  bool isSwapped = false; ///< The factors change places, so that M gets the columns' fine steps.
  /// The blocks of a cluster have neighbouring tiles, and load only once what those share.
  int clusterRows = 1, clusterColumns = 1;
  /// Consecutive tiles have the same place in consecutive matrices of the batch.
  bool interleavesBatch = false;

  /// For the other engines: how a block's warps share a tile.
  int warpRows = 2, warpColumns = 2;
  /// Each warp decodes its columns of the right factor in its registers.
  bool decodesInRegisters = false;
  std::optional<HaloTiling> halo;
  /// Legal at all sizes and alignments.
  bool fitsAnySize = false;

  int chunkColumns = 64;  ///< The epilogue takes this many at a time.
  int stagingBuffers = 1; ///< For each warp, each with room for a chunk of 16-bit results.

  /// Of the left operand, which is the first, or of a right.
  int rowsOf(size_t operand) const { return operand == 0 ? rows : columns; }
  /// The elements of an operand that one step brings to shared memory.
  int loadedElements(size_t operand) const {
    return halo && halo->operand == operand ? halo->loadedPixels * halo->channels
                                            : rowsOf(operand) * k;
  }
  int clusterSize() const { return clusterRows * clusterColumns; }
  int multiplyingWarps() const {
    return engine == Engine::Warpgroups ? consumerWarpgroups * warpgroupSize / warpSize
                                        : warpRows * warpColumns;
  }
  int threads() const {
    return multiplyingWarps() * warpSize + (engine == Engine::Warpgroups ? warpgroupSize : 0);
  }
  int stripsPerWarp() const {
    if (engine != Engine::Warpgroups)
      return rows / warpRows / stripRows;
    return rows / warpgroupRows / (takesTurns ? 1 : consumerWarpgroups);
  }
  int columnsPerWarp() const {
    return engine == Engine::Warpgroups ? columns : columns / warpColumns;
  }
  constexpr int stagingBufferBytes() const { return stripRows * chunkColumns * 2; }
  int stagingBytes() const { return multiplyingWarps() * stagingBuffers * stagingBufferBytes(); }

  bool operator==(const MatmulTiling &) const = default;
};

struct MatmulSizes {
  Expr batch, m, n, k;
};

inline MatmulSizes sizesOf(const Matmul &matmul) {
  return {matmul.size(matmul.batch), matmul.size(matmul.m), matmul.size(matmul.n),
          matmul.size(matmul.k)};
}

} // namespace fusec
