// Takes apart what a graph does to its scores, since bounds on the keys let a kernel skip tiles.
#pragma once

#include "Attention.h"

#include "fusec/Fusion/NestBuilder.h"

namespace fusec {

/// Sets the attention's score, scale, bias, mask and bounds from the softmax's input. `builder`
/// holds the attention's ops.
void separateMasks(Attention &attention, NestBuilder &builder);

struct Scaled {
  Value value;
  double factor = 1;
};
/// For a product with a positive number, or a quotient by one.
std::optional<Scaled> asScaled(const Nest &nest, Value value);

/// Whether the scores are a tanh, times a scale that keeps them small.
bool isCapped(const Attention &attention);

bool isNumber(const Nest &nest, Value value, double number);

} // namespace fusec
