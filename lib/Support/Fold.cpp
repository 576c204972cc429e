// Constant folding and the identities that hold for every operand.
#include "fusec/Support/Fold.h"

#include <algorithm>
#include <vector>

namespace fusec {
namespace {

/// The second operand that leaves the first as it is. x + 0.0 would turn -0.0 into 0.0.
std::optional<Literal> neutralElement(ScalarOp op, DType type) {
  switch (op) {
  case ScalarOp::Add: return isFloat(type) ? Literal::ofFloat(type, -0.0) : Literal::ofInt(type, 0);
  case ScalarOp::Sub:
  case ScalarOp::Or:
  case ScalarOp::Xor:
  case ScalarOp::Shl:
  case ScalarOp::Shr:
  case ScalarOp::ShrUnsigned: return Literal::ofInt(type, 0);
  case ScalarOp::Mul:
  case ScalarOp::Div:
  case ScalarOp::DivUnsigned: return Literal::ofInt(type, 1);
  case ScalarOp::And: return Literal::ofInt(type, -1);
  case ScalarOp::Max: return Literal::lowest(type);
  case ScalarOp::Min: return Literal::highest(type);
  default: return std::nullopt;
  }
}

/// The operand that is the result, whatever the other is.
std::optional<Literal> absorbingElement(ScalarOp op, DType type) {
  if (op == ScalarOp::And || (op == ScalarOp::Mul && !isFloat(type)))
    return Literal::ofInt(type, 0);
  if (op == ScalarOp::Or)
    return Literal::ofInt(type, -1);
  if (op == ScalarOp::Max && !isFloat(type))
    return Literal::highest(type);
  if (op == ScalarOp::Min && !isFloat(type))
    return Literal::lowest(type);
  return std::nullopt;
}

bool commutes(ScalarOp op) {
  using enum ScalarOp;
  return op == Add || op == Mul || op == And || op == Or || op == Xor || op == Min || op == Max;
}

} // namespace

Folded fold(ScalarOp op, DType resultType, std::span<const FoldOperand> operands) {
  if (std::ranges::all_of(operands, [](auto &operand) { return operand.known.has_value(); })) {
    std::vector<Literal> literals;
    for (const FoldOperand &operand : operands)
      literals.push_back(*operand.known);
    return evaluate(op, resultType, literals);
  }
  if (isCast(op) && operands[0].type == resultType)
    return size_t{0};
  if (op == ScalarOp::Select && operands[0].known)
    return operands[0].known->bits != 0 ? size_t{1} : size_t{2};
  if (operands.size() != 2)
    return {};
  for (size_t side = commutes(op) ? 0 : 1; side < 2; ++side) {
    const auto &known = operands[side].known;
    if (known && known == neutralElement(op, resultType))
      return 1 - side;
    if (known && known == absorbingElement(op, resultType))
      return *known;
  }
  return {};
}

} // namespace fusec
