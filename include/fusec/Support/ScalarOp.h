// Operations on elements, shared by every IR.
#pragma once

#include "fusec/Support/Literal.h"

#include <span>

namespace fusec {

enum class ScalarOp : uint8_t {
#define SCALAR_OP(Name, ...) Name,
#include "fusec/Support/ScalarOps.def"
};

/// What an operation's operands may be. They share one type, but for Select's bool condition.
enum class OperandTypes : uint8_t {
  Any,     ///< Every real dtype. Only these operations see narrow floats.
  Ordered, ///< Bool, integers, f32 and f64.
  Number,  ///< Integers, f32 and f64.
  Float,   ///< f32 and f64.
  Bits,    ///< Bool and integers.
  Integer,
};

struct ScalarOpInfo {
  std::string_view name;
  int arity;
  OperandTypes operands;
  int cost;
};

/// How closely an f32 division, root or transcendental follows the exact result.
enum class Accuracy : uint8_t {
  Full,    ///< Division and square root round correctly; the rest are as accurate as CUDA's.
  Relaxed, ///< To a relative 2^-20 (exp: 2^-22 (2 + |x|)), with denormals and special values kept.
  Fast,    ///< The hardware's approximations.
};

const ScalarOpInfo &info(ScalarOp op);
std::optional<ScalarOp> parseScalarOp(std::string_view name);
bool accepts(ScalarOp op, DType operandType);

constexpr bool isCast(ScalarOp op) { return op <= ScalarOp::Bitcast; }
constexpr bool isComparison(ScalarOp op) { return op >= ScalarOp::Eq && op <= ScalarOp::Le; }
constexpr bool isPolynomial(ScalarOp op) { return op >= ScalarOp::Chebyshev; }

/// The meaning of every operation, at full accuracy.
Literal evaluate(ScalarOp op, DType resultType, std::span<const Literal> operands);

} // namespace fusec
