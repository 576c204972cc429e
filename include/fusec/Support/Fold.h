// What an operation reduces to when some of its operands are known.
#pragma once

#include "fusec/Support/ScalarOp.h"

#include <variant>

namespace fusec {

struct FoldOperand {
  DType type = DType::F32;
  std::optional<Literal> known;
};

/// Nothing, a constant, or the position of the operand that the operation gives back unchanged.
using Folded = std::variant<std::monostate, Literal, size_t>;

/// Keeps every result's value, signed zeros and NaN included.
Folded fold(ScalarOp op, DType resultType, std::span<const FoldOperand> operands);

} // namespace fusec
