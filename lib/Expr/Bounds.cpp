// Symbolic bounds of expressions, and the proofs that rest on them.
#include "Internal.h"

#include <algorithm>

namespace fusec {
using namespace detail;
namespace {

bool hasNonNegativeFactors(const Term &term) {
  return std::ranges::all_of(term.factors, [](auto &factor) { return factor->range.min >= 0; });
}

bool isFinite(int64_t end) { return end > -Interval::infinity && end < Interval::infinity; }

/// Bounds expressions from above by sizes.
class Maximizer {
public:
  explicit Maximizer(bool monotone) : monotone(monotone) {}

  Expr of(const Expr &expr) const {
    if (!monotone && !expr.hasIndices())
      return expr;
    std::vector<Term> terms;
    int64_t constant = expr.constantTerm();
    for (const Term &term : expr.terms()) {
      const Expr bound = of(term);
      terms.insert(terms.end(), bound.terms().begin(), bound.terms().end());
      constant = checkedAdd(constant, bound.constantTerm());
    }
    return Expr::sum(std::move(terms), constant);
  }

private:
  bool isKept(const Atom &atom) const { return !monotone && !atom.hasIndices; }
  Expr magnitude(const Expr &expr) const { return max(of(expr), of(-expr)); }

  Expr of(const Term &term) const {
    if (std::ranges::all_of(term.factors, [&](auto &factor) { return isKept(*factor); }))
      return toExpr(term);
    bool nonNegative = hasNonNegativeFactors(term);
    Expr bound = nonNegative ? term.coefficient : std::abs(term.coefficient);
    for (const AtomRef &factor : term.factors) {
      if (!nonNegative)
        bound = bound * magnitude(factor);
      else if (term.coefficient > 0 || isKept(*factor))
        bound = bound * ofNonNegative(factor);
      else
        bound = bound * factor->range.min;
    }
    return bound;
  }

  Expr magnitude(const AtomRef &atom) const {
    if (atom->range.min >= 0)
      return ofNonNegative(atom);
    if (atom->kind == AtomKind::Symbol || isKept(*atom))
      return max(toExpr(atom), -toExpr(atom));
    if (isFinite(atom->range.min) && isFinite(atom->range.max) && !atom->hasSymbols)
      return std::max(-atom->range.min, atom->range.max);
    return max(magnitude(atom->operands.front()), magnitude(atom->operands.back()));
  }

  Expr ofNonNegative(const AtomRef &atom) const {
    if (atom->kind == AtomKind::Symbol || isKept(*atom))
      return toExpr(atom);
    const Expr &a = atom->operands.front();
    const Expr &b = atom->operands.back();
    switch (atom->kind) {
    case AtomKind::Index:
    case AtomKind::Mod: return monotone ? max(of(b) - 1, 0) : of(b) - 1;
    case AtomKind::FloorDiv:
      return floorDiv(of(a), monotone || b.hasIndices() ? std::max<int64_t>(b.range().min, 1) : b);
    case AtomKind::Min: return min(of(a), of(b));
    case AtomKind::Max: return max(of(a), of(b));
    case AtomKind::Log2Ceil: return log2Ceil(of(a));
    case AtomKind::Pow2: return pow2(of(a));
    default: return 1;
    }
  }

  bool monotone;
};

/// Values that a term is at least.
std::vector<Expr> lowerBounds(const Term &term) {
  if (term.factors.size() != 1)
    return {};
  const Atom &atom = *term.factors[0];
  int64_t scale = term.coefficient;
  if (atom.kind == (scale < 0 ? AtomKind::Min : AtomKind::Max))
    return {scale * atom.operands[0], scale * atom.operands[1]};
  if (scale > 0 || atom.operands.size() != 2 || atom.operands[1].range().min < 0)
    return {};
  const Expr &a = atom.operands[0];
  const Expr &b = atom.operands[1];
  if (atom.kind == AtomKind::Mod)
    return {scale * (b - 1)};
  if (atom.kind != AtomKind::FloorDiv)
    return {};
  if (auto divisor = b.constant(); divisor && scale % *divisor == 0)
    return {scale / *divisor * a};
  return a.range().min >= 0 ? std::vector{scale * a} : std::vector<Expr>{};
}

bool isNonNegativeSize(const Expr &size, int depth) {
  Interval range = size.range();
  if (range.min >= 0 || range.max < 0 || depth == 0)
    return range.min >= 0;
  for (const Term &term : size.terms())
    for (const Expr &bound : lowerBounds(term))
      if (isNonNegativeSize(size - toExpr(term) + bound, depth - 1))
        return true;
  return false;
}

} // namespace

Expr maximumOverIndices(const Expr &expr) { return Maximizer(false).of(expr); }
Expr upperBound(const Expr &expr) { return Maximizer(true).of(expr); }

bool detail::isNonNegative(const Expr &expr) {
  Interval range = expr.range();
  if (range.min >= 0 || range.max < 0 || !expr.hasSymbols())
    return range.min >= 0;
  constexpr int searchDepth = 2;
  return isNonNegativeSize(-maximumOverIndices(-expr), searchDepth);
}

} // namespace fusec
