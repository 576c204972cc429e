// Operations on elements under one of the interpreter's kinds of arithmetic.
#pragma once

#include "fusec/Run/Reference.h"

#include <random>

namespace fusec::reference {

class Rounding {
public:
  explicit Rounding(const Arithmetic &arithmetic)
      : arithmetic(arithmetic), random(arithmetic.draw) {}

  /// The type in which the interpreter holds values of `type`.
  DType held(DType type) const { return isWide() && isFloat(type) ? DType::F64 : type; }
  Literal hold(Literal value) const;

  /// Takes and gives held values; `from` and `to` are the types that the graph gives the last
  /// operand and the result. It may overwrite `operands`.
  Literal apply(prim::Pointwise operation, DType from, DType to, std::span<Literal> operands);

  /// Whether a perturbed run may take the node for a product whose factors round to TF32.
  bool roundsFactors(const Graph &graph, const Node &node) const;
  /// The terms of such a product.
  Tensor withRoundedFactors(Tensor terms);

  /// The order in which to combine `count` elements.
  std::vector<int64_t> order(int64_t count);
  /// How many of them to combine one after another: `usual`, or for a perturbed run up to `spread`
  /// more.
  int64_t runLength(int64_t usual, int64_t spread);

private:
  bool isWide() const { return arithmetic.kind == Arithmetic::Kind::Wide; }
  bool isPerturbed() const { return arithmetic.kind == Arithmetic::Kind::Perturbed; }
  Literal applyWide(ScalarOp op, DType from, DType to, std::span<Literal> operands) const;
  Literal perturb(prim::Pointwise operation, std::span<const Literal> operands, Literal result);

  Arithmetic arithmetic;
  std::mt19937_64 random;
};

inline Literal convert(Literal value, DType type) {
  return evaluate(ScalarOp::Convert, type, {&value, 1});
}

} // namespace fusec::reference
