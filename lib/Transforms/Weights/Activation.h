// A function of one tensor, element by element, such as a ReLU or a GELU.
#pragma once

#include "Editor.h"

namespace fusec {

struct Activation {
  Value operand;
  std::vector<int> nodes; ///< In order. Without any, it is the identity.

  Value result() const { return nodes.empty() ? operand : Value{nodes.back()}; }
};

/// The longest short one through which all uses of `operand` pass, and which keeps its type.
Activation activationOf(const Editor &editor, Value operand);

/// The same function of another tensor of that type.
Value apply(Editor &editor, const Activation &activation, Value operand);

} // namespace fusec
