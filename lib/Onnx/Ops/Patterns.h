// Exporters spell out some ops that PyTorch has as one. Put together again, they get that op's
// kernels, accuracy and autocast policy.
#pragma once

#include "../Var.h"

namespace fusec::onnx {

// Each takes the last result of a spelled-out op, and gives it back if it is anything else.

/// `x @ weight + bias`
Var recognizeLinear(const Var &sum);
/// `x * (1 + erf(x / sqrt(2))) / 2` in any order, or the form with tanh.
Var recognizeGelu(const Var &product);
/// `(x - mean(x)) / sqrt(mean((x - mean(x)) ** 2) + eps)`
Var recognizeLayerNorm(const Var &quotient);
/// `d - log(sum(exp(d)))`, where `d` is `x - max(x)`.
Var recognizeLogSoftmax(const Var &difference);
/// `1 / sqrt(x)`
Var recognizeRsqrt(const Var &reciprocal);
/// `softmax(q @ k * scale + mask) @ v`, with the scale anywhere.
Var recognizeAttention(const Var &product);

/// The value of a constant with one element.
std::optional<Literal> scalarOf(const Var &x);

} // namespace fusec::onnx
