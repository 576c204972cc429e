// Atomic merges of every type, made of what the machine has.
#pragma once

#include "Elements.h"

namespace fusec::codegen {

void emitAtomic(Machine &machine, const Access &access, Combiner combiner, DType type,
                llvm::ArrayRef<Element> elements);

} // namespace fusec::codegen
