// The values that decompositions compute with, and their elementwise operations.
#pragma once

#include "fusec/Graph/Graph.h"

#include <complex>
#include <concepts>

namespace fusec {

class Trace;
struct Alias;
struct NamedOperand;

/// A tensor or a Python number, real or complex. A C++ number converts to a Python number.
class Val {
public:
  /// No value, as for a gradient that was not asked for.
  Val() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  template <std::integral T>
  Val(T number)
      : Val(ofNumber(
            Literal::ofInt(std::same_as<T, bool> ? DType::Bool : DType::I64, int64_t(number)))) {}
  Val(double number);
  Val(std::complex<double> number);
  // NOLINTEND(google-explicit-constructor)
  /// A 0-d tensor.
  explicit Val(Literal literal);
  Val(Trace &trace, Value value);
  /// A Python number, from a 0-d bool, i64 or f64 node.
  static Val number(Trace &trace, Value value);

  bool isDefined() const { return re.value || re.literal; }
  /// Whether it is a Python number, which is bool, i64, f64 or c128 and yields in promotion.
  bool isScalar() const { return scalar; }
  DType type() const { return dtype; }
  /// The reference lasts as long as the trace.
  const Shape &shape() const;
  int rank() const { return int(shape().size()); }
  /// A negative axis counts from the end.
  const Expr &size(int axis) const;
  Expr numel() const { return product(shape()); }

  /// The number, if it is real and known at compile time.
  std::optional<double> constant() const;
  /// The integer or bool, if it is known at launch.
  std::optional<Expr> asSize() const;

  /// Every operand of an op has a trace; a value made of C++ numbers alone has none.
  Trace &trace() const;
  /// The node that holds a real value. A constant gets its node here.
  Value node(Trace &trace) const;
  Value node() const { return node(trace()); }

private:
  friend struct ValAccess;
  static Val ofNumber(Literal literal);

  struct Part {
    Value value;
    std::optional<Literal> literal;
  };
  Trace *owner = nullptr;
  Part re, im;
  std::optional<Expr> symbolic;
  DType dtype = DType::Bool;
  bool scalar = false;
  const NamedOperand *source = nullptr; ///< The operand to blame for this value's shape or type.
  const Alias *alias = nullptr;
};

using Vals = std::vector<Val>;

/// `bf16[M, 4096]`, or `float` for a Python number.
std::string describe(const Val &x);

// Types

/// PyTorch's `promote_types` and `result_type`. A Python float counts as `defaultType`.
DType promoteTypes(DType a, DType b);
DType resultType(const Vals &operands, DType defaultType = DType::F32);
/// PyTorch's `can_cast`: whether `to` is of the same kind (bool, integer, float, complex) or
/// higher.
bool canCast(DType from, DType to);
/// The type in which arithmetic runs: f32 for narrow floats.
constexpr DType opmathType(DType type) { return isNarrowFloat(type) ? DType::F32 : type; }
constexpr DType complexType(DType type) {
  return realType(type) == DType::F64 ? DType::C128 : DType::C64;
}
/// Floats and complex numbers.
constexpr bool isInexact(DType type) { return isFloat(type) || isComplex(type); }

/// A cast that always rounds, and gives a tensor. Complex to real keeps the real part.
Val cast(const Val &x, DType type);
/// `x` in its opmath type.
Val widen(const Val &x);
/// An op's result in its dtype: as `cast`, but what reads it may see it unrounded.
Val narrowTo(const Val &x, DType type);
/// Between real types of one size.
Val bitcast(const Val &x, DType type);

// Complex numbers

Val makeComplex(const Val &real, const Val &imaginary);
/// A real value is its own real part and conjugate, and has zeros for its imaginary part.
Val real(const Val &z);
Val imag(const Val &z);
Val conj(const Val &z);

// Elementwise operations promote and broadcast as PyTorch does, but narrow floats give f32. Python
// numbers alone give a Python number. A dtype that an operation lacks is an error in the graph.

/// Any real operation but a cast or Select. Those for floats alone take integers as f32.
Val pointwise(ScalarOp op, const Vals &operands);

/// These also take complex numbers. On bools, `+` is "or" and `*` is "and". `/` is true division.
Val operator+(const Val &a, const Val &b);
Val operator-(const Val &a, const Val &b);
Val operator*(const Val &a, const Val &b);
Val operator/(const Val &a, const Val &b);
Val operator-(const Val &a);
Val abs(const Val &x);
Val eq(const Val &a, const Val &b);
Val ne(const Val &a, const Val &b);
inline Val isNan(const Val &x) { return ne(x, x); }
/// Keeps narrow floats narrow.
Val where(const Val &condition, const Val &a, const Val &b);

Val lt(const Val &a, const Val &b);
Val le(const Val &a, const Val &b);
inline Val gt(const Val &a, const Val &b) { return lt(b, a); }
inline Val ge(const Val &a, const Val &b) { return le(b, a); }

/// On bools and integers.
Val operator~(const Val &a);
Val operator&(const Val &a, const Val &b);
Val operator|(const Val &a, const Val &b);
Val operator^(const Val &a, const Val &b);
Val operator<<(const Val &a, const Val &b);
Val operator>>(const Val &a, const Val &b);

/// These keep NaN.
Val minimum(const Val &a, const Val &b);
Val maximum(const Val &a, const Val &b);
Val fma(const Val &a, const Val &b, const Val &c);
Val floor(const Val &x);
Val ceil(const Val &x);
Val trunc(const Val &x);
Val roundEven(const Val &x);
Val copySign(const Val &magnitude, const Val &sign);
Val hypot(const Val &a, const Val &b);
Val atan2(const Val &y, const Val &x);

} // namespace fusec
