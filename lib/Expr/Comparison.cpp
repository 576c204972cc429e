// Conditions, minima, maxima and powers of two.
#include "Internal.h"

#include <numeric>

namespace fusec {
using namespace detail;

Expr ge(const Expr &a, const Expr &b) {
  Expr difference = a - b;
  if (isNonNegative(difference))
    return 1;
  if (isNonNegative(-1 - difference))
    return 0;
  // The lanes of a vector then share one condition.
  if (auto digits = splitLowDigit(difference, 0))
    return ge(digits->high, 0);
  return makeAtom(AtomKind::NonNegative, {difference});
}

Expr eq(const Expr &a, const Expr &b) {
  Expr difference = a - b;
  Interval range = difference.range();
  if (range.min > 0 || range.max < 0)
    return 0;
  if (difference == 0)
    return 1;
  int64_t divisor = 0;
  for (const Term &term : difference.terms())
    divisor = std::gcd(divisor, term.coefficient);
  auto reduced = exactDiv(difference, difference.terms()[0].coefficient < 0 ? -divisor : divisor);
  return reduced ? makeAtom(AtomKind::Zero, {*reduced}) : 0;
}

namespace {

Expr extreme(AtomKind kind, const Expr &a, const Expr &b) {
  bool wantsLarger = kind == AtomKind::Max;
  if (a.isConstant() && b.isConstant())
    return applyAtom(kind, a.constantTerm(), b.constantTerm());
  // Ranges first: a difference with a bound such as 2^63 - 1 could overflow.
  if (a.range().min >= b.range().max)
    return wantsLarger ? a : b;
  if (b.range().min >= a.range().max)
    return wantsLarger ? b : a;
  constexpr int64_t huge = int64_t(1) << 62;
  auto isModest = [](const Expr &e) { return e.constantTerm() > -huge && e.constantTerm() < huge; };
  if (isModest(a) && isModest(b)) {
    if (isNonNegative(a - b))
      return wantsLarger ? a : b;
    if (isNonNegative(b - a))
      return wantsLarger ? b : a;
  }
  return a < b ? makeAtom(kind, {b, a}) : makeAtom(kind, {a, b});
}

Expr unary(AtomKind kind, const Expr &a) {
  return a.isConstant() ? applyAtom(kind, a.constantTerm(), 0) : makeAtom(kind, {a});
}

} // namespace

Expr min(const Expr &a, const Expr &b) { return extreme(AtomKind::Min, a, b); }
Expr max(const Expr &a, const Expr &b) { return extreme(AtomKind::Max, a, b); }
Expr log2Ceil(const Expr &a) { return unary(AtomKind::Log2Ceil, a); }
Expr pow2(const Expr &a) { return unary(AtomKind::Pow2, a); }

Expr detail::rebuild(AtomKind kind, std::span<const Expr> operands) {
  switch (kind) {
  case AtomKind::FloorDiv: return floorDiv(operands[0], operands[1]);
  case AtomKind::Mod: return mod(operands[0], operands[1]);
  case AtomKind::Min:
  case AtomKind::Max: return extreme(kind, operands[0], operands[1]);
  case AtomKind::NonNegative: return ge(operands[0], 0);
  case AtomKind::Zero: return eq(operands[0], 0);
  default: return unary(kind, operands[0]);
  }
}

} // namespace fusec
