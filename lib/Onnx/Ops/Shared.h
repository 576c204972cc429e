// What records of several families have in common.
#pragma once

#include "Records.h"

namespace fusec::onnx {

/// A cast that follows the node's attribute `saturate`, which concerns the floats of 8 bits.
Var castSaturating(Site &node, const Var &x, DType type);
/// An integer tensor as f64, and any other as it is. Beside a float, PyTorch's ops would compute in
/// f32, which rounds integers above 2^24.
inline Var integersAsF64(const Var &x) { return isInteger(x.type()) ? x.to(DType::F64) : x; }
/// Pads the last axes, as many as there are amounts, or cuts them where an amount is negative.
Var padAxes(const Var &x, const Shape &before, const Shape &after, const Operand &value);
/// The slices of `x` along `axis` that `indices` name. A negative index counts from the end.
Var gatherAlong(const Var &x, int axis, const Var &indices);
/// Unlike PyTorch's, it keeps the relative accuracy of a result near 0, as ONNX's tests require.
Var logSoftmax(const Var &x, int axis);
/// The convolution that the node's attributes describe.
Var convolve(Site &node, const Var &x, const Var &weight, const Var &bias);

} // namespace fusec::onnx
