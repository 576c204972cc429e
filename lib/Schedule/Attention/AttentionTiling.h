// How an attention is dealt to blocks and warps.
#pragma once

#include "../Matmul/MatmulTiling.h"
#include "Attention.h"

namespace fusec {

/// An *item* is a tile of the queries of one batch, with all its keys or one part of them. Each
/// warp takes a strip of the queries, and walks over the keys a tile at a time.
struct AttentionTiling {
  Engine engine = Engine::Warps;
  int rows = 64, keys = 64;
  int stages = 2;      ///< Of keys, and as many of values.
  int queryStages = 1; ///< For warpgroups, whose blocks take item after item.
  int blocksPerSm = 1;
  /// If not 0, the keys are split until the items make up to this many waves.
  int splitWaves = 0;
  bool fitsAnySize = false;

  int multiplyingWarps() const { return rows / stripRows; }
  int threads() const {
    return multiplyingWarps() * warpSize + (engine == Engine::Warpgroups ? warpgroupSize : 0);
  }
};

std::string toString(const AttentionTiling &tiling);

/// The bytes of shared memory for each of the queries, keys or values, whose head is along `axis`.
int lineBytes(const Attention &attention, Engine engine, int axis);
/// How each warp stores a result whose columns are along `axis`.
MatmulTiling resultTiling(const Attention &attention, const AttentionTiling &tiling, int axis);

/// Every legal one, the fastest at the hints first.
std::vector<AttentionTiling> warpgroupTilings(const Attention &attention, const Target &target,
                                              bool savesRegisters);
/// The usual one first, and then some to measure it against.
std::vector<AttentionTiling> warpTilings(const Attention &attention, int rows, bool splitsKeys,
                                         const Target &target);
AttentionTiling tilingForAnySize();

} // namespace fusec
