// Turns a tiled nest into a kernel's instructions.
#pragma once

#include "Buffers.h"
#include "KernelBuilder.h"
#include "Tiling.h"

namespace fusec {

/// `block` is the block's number among those of this nest.
void emitTile(KernelBuilder &b, Buffers &buffers, const Nest &nest, const Tiling &tiling,
              Reg block);

} // namespace fusec
