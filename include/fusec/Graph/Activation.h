// A function of one tensor, element by element, such as a ReLU or a GELU.
#pragma once

#include "fusec/Graph/Graph.h"

namespace fusec {

struct Activation {
  Value operand;
  Value view;             ///< Of the operand, if one comes first, as after a convolution.
  std::vector<int> nodes; ///< The pointwise ones, in order. Without any, it is the identity.

  Value input() const { return view ? view : operand; }
  Value result() const { return nodes.empty() ? input() : Value{nodes.back()}; }
};

/// The longest short one through which all uses of `operand` pass, and which keeps its type.
Activation activationOf(const Graph &graph, const Users &users, Value operand);

} // namespace fusec
