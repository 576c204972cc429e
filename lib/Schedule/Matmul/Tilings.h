// The tilings that a product can have.
#pragma once

#include "MatmulTiling.h"

namespace fusec {

int stageBytes(const MatmulTiling &tiling, std::span<const Operand> operands);

/// All that fit the registers and shared memory, and whose tiles TMA can load.
std::vector<MatmulTiling> warpgroupTilings(const Matmul &matmul, std::span<const Operand> operands,
                                           const Target &target, bool savesRegisters);

/// For one of the other engines. They fit every device that can load the target's code.
std::vector<MatmulTiling> warpTilings(const Matmul &matmul, std::span<const Operand> operands,
                                      Engine engine, const Target &target);

/// Likewise, for a product that was prepared for a `Halo`.
std::vector<MatmulTiling> haloTilings(const Matmul &matmul, std::span<const Operand> operands,
                                      Engine engine, const Target &target);

MatmulTiling tilingForAnySize(std::span<const Operand> operands, Engine engine);

/// `wgmma 128x192 turns cluster=2x1 split=1`, as a variant is labelled.
std::string toString(const MatmulTiling &tiling);

/// For `--tiling`: those whose labels have each of the words that commas part in `wanted`, but none
/// that has a minus before it. `stages=N` and `chunk=N` change those numbers.
std::vector<MatmulTiling> forcedTilings(std::vector<MatmulTiling> tilings,
                                        const std::string &wanted,
                                        std::span<const Operand> operands, const Target &target);

} // namespace fusec
