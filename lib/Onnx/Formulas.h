// Exporters fold `arange`, and the masks that are made from it, into stored tensors. As formulas
// again, they cost a kernel no loads, and attention sees which keys they hide.
#pragma once

#include "Emitter.h"

namespace fusec::onnx {

/// The tensor, if it is a table of indices or a triangular mask; otherwise none.
Var asFormula(Emitter &emit, const TensorView &tensor);

} // namespace fusec::onnx
