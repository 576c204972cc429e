// Gives a value to each symbol of an interface.
#pragma once

#include "fusec/Graph/Interface.h"
#include "fusec/Support/Tensor.h"

namespace fusec {

/// Adds to `known` from the shapes of `tensors`, else from `requested`, else from the hints. The
/// caller must still check that the shapes fit.
SymbolValues chooseSizes(const Interface &interface, SymbolValues known,
                         const NamedTensors &tensors, const SymbolValues &requested);

} // namespace fusec
