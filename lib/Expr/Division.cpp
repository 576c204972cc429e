// Quotients and remainders, which every reshape turns into and which mostly cancel again.
#include "Internal.h"

#include <algorithm>
#include <numeric>

namespace fusec {
using namespace detail;
namespace {

bool precedes(const AtomRef &a, const AtomRef &b) { return compare(*a, *b) < 0; }

std::optional<Term> asMonomial(const Expr &expr) {
  if (expr.isConstant())
    return Term{expr.constantTerm(), {}};
  if (expr.terms().size() == 1 && expr.constantTerm() == 0)
    return expr.terms()[0];
  return std::nullopt;
}

std::optional<Term> divideTerm(const Term &a, const Term &b) {
  if (a.coefficient % b.coefficient != 0 || !std::ranges::includes(a.factors, b.factors, precedes))
    return std::nullopt;
  Term quotient{a.coefficient / b.coefficient, {}};
  std::ranges::set_difference(a.factors, b.factors, std::back_inserter(quotient.factors), precedes);
  return quotient;
}

size_t countTerms(const Expr &expr) { return expr.terms().size() + (expr.constantTerm() != 0); }

/// `value = divisor * quotient + rest`, for whatever part of `value` visibly holds the divisor.
struct Multiples {
  Expr quotient, rest;
};

Multiples splitByMonomial(const Expr &value, const Term &divisor) {
  std::vector<Term> quotient;
  std::vector<Term> rest;
  for (const Term &term : value.terms()) {
    if (auto part = divideTerm(term, divisor))
      quotient.push_back(std::move(*part));
    else
      rest.push_back(term);
  }
  int64_t whole = divisor.factors.empty()
                      ? applyAtom(AtomKind::FloorDiv, value.constantTerm(), divisor.coefficient)
                      : 0;
  return {Expr::sum(std::move(quotient), whole),
          Expr::sum(std::move(rest), applyAtom(AtomKind::Mod, value.constantTerm(),
                                               divisor.factors.empty() ? divisor.coefficient : 0))};
}

Multiples splitByPolynomial(const Expr &value, const Expr &divisor) {
  const Term &leading = *std::ranges::max_element(
      divisor.terms(), {}, [](const Term &term) { return term.factors.size(); });
  Multiples split{0, value};
  for (size_t next = 0; next < split.rest.terms().size();) {
    auto part = divideTerm(split.rest.terms()[next++], leading);
    if (!part)
      continue;
    Expr rest = split.rest - toExpr(*part) * divisor;
    if (countTerms(rest) < countTerms(split.rest)) {
      split = {split.quotient + toExpr(*part), rest};
      next = 0;
    }
  }
  return split;
}

Multiples splitMultiples(const Expr &value, const Expr &divisor) {
  auto monomial = asMonomial(divisor);
  return monomial ? splitByMonomial(value, *monomial) : splitByPolynomial(value, divisor);
}

bool isBelow(const Expr &value, const Expr &limit) {
  return isNonNegative(value) && isNonNegative(limit - 1 - value);
}

/// As `splitMultiples`, but a rest that lies just below 0 is moved into range.
Multiples divide(const Expr &value, const Expr &divisor) {
  Multiples split = splitMultiples(value, divisor);
  if (split.rest == -1 || (split.rest.range().max < 0 && isNonNegative(split.rest + divisor)))
    return {split.quotient - 1, split.rest + divisor};
  return split;
}

bool isRemainder(const Expr &rest, const Expr &divisor) {
  return rest == 0 || rest == divisor - 1 || isBelow(rest, divisor);
}

/// The part of `term` that is a size and divides `other`, where a coefficient of 0 is any size.
Term commonUnit(const Term &term, const Term &other) {
  Term unit{std::gcd(term.coefficient, other.coefficient), {}};
  if (other.coefficient == 0)
    return unit;
  std::ranges::set_intersection(term.factors, other.factors, std::back_inserter(unit.factors),
                                precedes);
  return unit;
}

/// Drops inner remainders that cannot change a remainder by `divisor`.
Expr dropInnerRemainders(const Expr &value, const Expr &divisor) {
  for (const Term &term : value.terms()) {
    const Atom &atom = *term.factors[0];
    if (term.factors.size() == 1 && atom.kind == AtomKind::Mod &&
        exactDiv(term.coefficient * atom.operands[1], divisor))
      return value - toExpr(term) + term.coefficient * atom.operands[0];
  }
  return value;
}

/// The sum in which the remainder at `position` of `term` has joined a higher digit, if any.
std::optional<Expr> joinRemainder(const Expr &sum, const Term &term, size_t position) {
  const Expr &a = term.factors[position]->operands[0];
  const Expr &b = term.factors[position]->operands[1];
  Expr scale = without(term, position);
  Expr quotient = floorDiv(a, b);
  Expr others = sum - toExpr(term);
  auto tryJoin = [&](const Expr &high, const Expr &joined) -> std::optional<Expr> {
    Expr part = scale * b * high;
    Expr rest = others - part;
    if (rest.terms().size() + part.terms().size() > others.terms().size())
      return std::nullopt;
    return rest + scale * joined;
  };
  if (quotient.isConstant())
    return std::nullopt;
  if (auto joined = tryJoin(quotient, a))
    return joined;
  for (const Term &other : others.terms())
    for (const AtomRef &factor : other.factors)
      if (factor->kind == AtomKind::Mod && factor->operands[0] == quotient &&
          factor->operands[1].range().min >= 0)
        if (auto joined = tryJoin(toExpr(factor), mod(a, b * factor->operands[1])))
          return joined;
  return std::nullopt;
}

std::optional<Expr> joinSomeRemainder(const Expr &sum) {
  auto isDigit = [](const AtomRef &atom) {
    return atom->kind == AtomKind::Mod || atom->kind == AtomKind::FloorDiv;
  };
  auto hasDigit = [&](const Term &term) { return std::ranges::any_of(term.factors, isDigit); };
  if (std::ranges::count_if(sum.terms(), hasDigit) < 2)
    return std::nullopt;
  for (const Term &term : sum.terms())
    for (size_t position = 0; position < term.factors.size(); ++position)
      if (const Atom &atom = *term.factors[position];
          atom.kind == AtomKind::Mod && atom.range.min >= 0)
        if (auto joined = joinRemainder(sum, term, position))
          return joined;
  return std::nullopt;
}

} // namespace

std::optional<Digits> detail::splitLowDigit(const Expr &value, const Expr &divisor) {
  auto monomial = asMonomial(divisor);
  if (!monomial)
    return std::nullopt;
  std::vector<const Term *> largestFirst;
  for (const Term &term : value.terms())
    largestFirst.push_back(&term);
  std::ranges::stable_sort(largestFirst, std::greater(), [](const Term *term) {
    return std::pair(term->factors.size(), std::abs(term->coefficient));
  });
  Term unit = *monomial;
  for (const Term *term : largestFirst) {
    unit = commonUnit(*term, unit);
    Expr size = toExpr(unit);
    if (size == 1)
      break;
    if (size == divisor || size.hasIndices() || size.range().min < 0)
      continue;
    if (auto [high, low] = splitByMonomial(value, unit); low == 0 || isBelow(low, size))
      return Digits{size, high, low};
  }
  return std::nullopt;
}

Expr detail::recombine(Expr expr) {
  // A join can split into digits again, so the rounds are bounded.
  for (size_t rounds = expr.terms().size(); rounds > 0; --rounds) {
    auto joined = joinSomeRemainder(expr);
    if (!joined)
      break;
    expr = *joined;
  }
  return expr;
}

std::optional<Expr> exactDiv(const Expr &a, const Expr &b) {
  if (b == 0)
    return std::nullopt;
  if (b == 1 || b == -1)
    return a * b;
  auto [quotient, rest] = splitMultiples(a, b);
  return rest == 0 ? std::optional(quotient) : std::nullopt;
}

Expr floorDiv(const Expr &a, const Expr &b) {
  if (b == 0 || (a.isConstant() && b.isConstant()))
    return applyAtom(AtomKind::FloorDiv, a.constantTerm(), b.constantTerm());
  if (b == 1)
    return a;
  if (b.range().max < 0)
    return floorDiv(-a, -b);
  if (b.range().min < 0)
    return exactDiv(a, b).value_or(makeAtom(AtomKind::FloorDiv, {a, b}));

  auto [quotient, rest] = divide(a, b);
  if (isRemainder(rest, b))
    return quotient;
  if (auto digits = splitLowDigit(rest, b))
    return quotient + floorDiv(digits->high, *exactDiv(b, digits->unit));
  if (const Atom *inner = rest.atom(); inner && inner->operands.size() == 2) {
    const Expr &value = inner->operands[0];
    const Expr &by = inner->operands[1];
    if (inner->kind == AtomKind::FloorDiv && by.range().min >= 0)
      return quotient + floorDiv(value, by * b);
    if (inner->kind == AtomKind::Mod && by.range().min >= 0)
      if (auto count = exactDiv(by, b))
        return quotient + mod(floorDiv(value, b), *count);
  }
  Expr atom = makeAtom(AtomKind::FloorDiv, {rest, b});
  Interval range = atom.range();
  return quotient + (range.min == range.max ? Expr(range.min) : atom);
}

Expr ceilDiv(const Expr &a, const Expr &b) {
  return b.isConstant() ? floorDiv(a + b - 1, b) : floorDiv(a - 1, b) + 1;
}

Expr mod(const Expr &a, const Expr &b) {
  if (b == 0)
    return a;
  if (a.isConstant() && b.isConstant())
    return applyAtom(AtomKind::Mod, a.constantTerm(), b.constantTerm());
  if (b.range().max < 0)
    return -mod(-a, -b);
  if (b.range().min < 0)
    return exactDiv(a, b) ? 0 : makeAtom(AtomKind::Mod, {a, b});
  if (b.isConstant() && a.knownDivisor() % b.constantTerm() == 0)
    return 0;

  Expr rest = divide(a, b).rest;
  if (isRemainder(rest, b))
    return rest;
  if (auto digits = splitLowDigit(rest, b))
    return digits->unit * mod(digits->high, *exactDiv(b, digits->unit)) + digits->low;
  if (Expr simpler = dropInnerRemainders(rest, b); simpler != rest)
    return mod(simpler, b);
  return makeAtom(AtomKind::Mod, {rest, b});
}

} // namespace fusec
