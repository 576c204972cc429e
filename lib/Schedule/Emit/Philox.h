// Counter-based random bits.
#pragma once

#include "KernelBuilder.h"

namespace fusec {

/// The element at `position` of a `prim::Random`. Four neighbours share one run of the generator.
Reg randomWord(KernelBuilder &b, Reg seed, Reg offset, int stream, const Expr &position);

} // namespace fusec
