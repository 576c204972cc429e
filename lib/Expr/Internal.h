// What the files of the expression library share.
#pragma once

#include "fusec/Expr/Expr.h"

namespace fusec::detail {

int64_t checkedAdd(int64_t a, int64_t b);
int64_t checkedMul(int64_t a, int64_t b);
/// An operation of `kind` on numbers; `b` is ignored by those that take one.
int64_t applyAtom(AtomKind kind, int64_t a, int64_t b);

Interval operator+(Interval a, Interval b);
Interval operator*(Interval a, Interval b);
Interval rangeOfAtom(const Atom &atom);

/// An atom as it stands, without simplification.
Expr makeAtom(AtomKind kind, std::vector<Expr> operands);
/// The simplified form of an operation.
Expr rebuild(AtomKind kind, std::span<const Expr> operands);
std::strong_ordering compare(const Atom &a, const Atom &b);
/// The term without its factor at `position`.
Expr without(const Term &term, size_t position);

bool isNonNegative(const Expr &expr);

/// `value = unit * high + low`, where `0 <= low < unit`.
struct Digits {
  Expr unit, high, low;
};
/// Splits off the terms of `value` that are too small to affect a division by a factor of
/// `divisor`, which may be 0 to allow any factor.
std::optional<Digits> splitLowDigit(const Expr &value, const Expr &divisor);

/// Joins quotients and remainders of one value: `b * (a // b) + a % b` becomes `a`.
Expr recombine(Expr expr);

} // namespace fusec::detail
