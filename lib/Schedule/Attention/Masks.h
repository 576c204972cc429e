// The parts of an attention's mask that depend on positions alone, and so hide whole tiles.
#pragma once

#include "Attention.h"

namespace fusec {

/// A bool op that has one value wherever a score is anything but -inf.
struct Mask {
  bool whenShown = true;
  Expr shows; ///< Where it has that value.
};

/// By the number of the op.
std::map<int, Mask> findMasks(const Nest &nest, Value score);

/// A condition in the axes of the attention's nest as `Attention::limits`, or none.
std::vector<Expr> asLimits(const Expr &condition, const Attention &attention);

bool isNumber(const Nest &nest, Value value, double number);

} // namespace fusec
