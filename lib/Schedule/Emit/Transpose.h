// Turns a block's tile over in shared memory, for loads that are contiguous along its second
// dimension. Where rows do not start on vectors, a thread cannot do that in its registers.
#pragma once

#include "Evaluator.h"

namespace fusec {

/// Gives the tiling's `transposed` loads their values. It has two dimensions, and neither loops.
void loadTransposed(KernelBuilder &b, Buffers &buffers, const Nest &nest, const Tiling &tiling,
                    const Tile &tile, Evaluator &values);

} // namespace fusec
