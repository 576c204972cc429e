// How long a product takes with some tiling.
#pragma once

#include "MatmulTiling.h"

namespace fusec {

/// What the time depends on, beside the sizes and the tiling.
struct MatmulTraits {
  MatmulTraits(const Matmul &matmul, std::span<const Operand> operands,
               const std::vector<NestTensor> &tensors);

  struct Factor {
    int bits = 0;         ///< Of memory, for each element.
    int reuse = 1;        ///< How many elements of the matrices are one in memory, at the hints.
    int lanes = 1;        ///< Elements in each of a thread's loads.
    bool isAsync = false; ///< Threads can copy it without their registers.
    int copyPasses = 0;   ///< If it is first copied: the time of that, in passes over its bytes.
    bool isWindow = false;
    int tmaBytes = 0;    ///< What TMA reads of it in a cycle.
    int copiedBytes = 0; ///< What `cp.async` reads of it in a cycle.
  };

  DType type;
  int products;
  int panelBytes;
  Factor left, right;
  int epilogueBits = 0; ///< Loaded and stored for each element of the result.
  int epilogueInstructions;
  bool isOdd = false;           ///< The result's lines are not whole vectors.
  bool readerAddsParts = false; ///< A split of K needs no kernel of its own.
};

/// In clock cycles. The sizes may be symbolic, so that a launch can compare tilings.
Expr estimateCycles(const MatmulSizes &sizes, const Expr &multiprocessors,
                    const MatmulTraits &traits, const MatmulTiling &tiling,
                    const DeviceDescription &device);

} // namespace fusec
