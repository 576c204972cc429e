// The insides of a Val, for the machinery of this folder.
#pragma once

#include "fusec/Ops/Trace.h"

namespace fusec {

struct ValAccess {
  static Trace *owner(const Val &x) { return x.owner; }
  static const NamedOperand *source(const Val &x) { return x.source; }
  static const Alias *alias(const Val &x) { return x.alias; }
  /// Of the real part.
  static const std::optional<Literal> &literal(const Val &x) { return x.re.literal; }
  static Value value(const Val &x) { return x.re.value; }

  static Val withOwner(Val x, Trace *trace) {
    if (trace)
      x.owner = trace;
    return x;
  }
  static Val withSource(Val x, const NamedOperand *source) {
    x.source = source;
    return x;
  }
  static Val withAlias(Val x, const Alias *alias) {
    x.alias = alias;
    return x;
  }
  static Val withSize(Val x, Expr size) {
    x.symbolic = std::move(size);
    return x;
  }
  static Val asScalar(Val x, bool isScalar = true) {
    x.scalar = isScalar;
    return x;
  }
  /// `result`, which errors blame on the same operand as `x`.
  static Val derived(Val result, const Val &x) {
    return withSource(withOwner(std::move(result), x.owner), x.source);
  }

  static Val part(Val z, bool imaginary) {
    Val::Part kept = imaginary ? z.im : z.re;
    z.re = kept;
    z.im = {};
    z.dtype = realType(z.dtype);
    z.alias = nullptr;
    return z;
  }
  /// The parts have one shape, and are both f32 or both f64.
  static Val join(Val re, const Val &im) {
    re.im = im.re;
    re.dtype = complexType(re.dtype);
    re.scalar &= im.scalar;
    re.alias = nullptr;
    return withOwner(std::move(re), im.owner);
  }
};

/// The trace of the first operand that has one, or null.
Trace *findTrace(const Vals &operands);
/// As `resultType`, but Python numbers alone keep their own types.
DType commonType(const Vals &operands);
/// As `cast`, but a Python number stays one if `type` is bool, i64, f64 or c128 and `staysScalar`.
Val convert(const Val &x, DType type, bool staysScalar);

/// Applies a function of real tensors to `x`, or to each of its parts.
template <typename F> Val mapParts(const Val &x, F function) {
  if (!isComplex(x.type()))
    return function(x);
  Val re = function(real(x));
  return ValAccess::join(re, function(imag(x)));
}

} // namespace fusec
