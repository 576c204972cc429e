// The canonical form of expressions, and the ring operations on it.
#include "Internal.h"

#include "fusec/Support/Error.h"

#include <algorithm>
#include <numeric>

namespace fusec {
using namespace detail;

struct Expr::Body {
  std::vector<Term> terms;
  Interval range{0, 0};
  bool hasIndices = false;
  bool hasSymbols = false;
  size_t hash = 0;
};

namespace {

/// Hashes order atoms, so they must not depend on the standard library.
size_t mix(size_t seed, uint64_t value) {
  uint64_t bits = (seed ^ value) * 0x9E3779B97F4A7C15ULL + 0x7F4A7C15ULL;
  return bits ^ (bits >> 29);
}

std::strong_ordering compareFactors(const Term &a, const Term &b) {
  return std::lexicographical_compare_three_way(
      a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
      [](const AtomRef &x, const AtomRef &y) { return compare(*x, *y); });
}

bool isCondition(const Atom &atom) {
  return atom.kind == AtomKind::NonNegative || atom.kind == AtomKind::Zero;
}

void sortFactors(std::vector<AtomRef> &factors) {
  if (factors.size() < 2)
    return;
  std::ranges::sort(factors, [](auto &a, auto &b) { return compare(*a, *b) < 0; });
  auto sameCondition = [](auto &a, auto &b) { return isCondition(*a) && compare(*a, *b) == 0; };
  factors.erase(std::unique(factors.begin(), factors.end(), sameCondition), factors.end());
}

Expr seal(Atom atom) {
  atom.hash = mix(mix(static_cast<size_t>(atom.kind), atom.family), atom.number);
  for (char letter : atom.symbol.name)
    atom.hash = mix(atom.hash, static_cast<unsigned char>(letter));
  atom.hasIndices = atom.kind == AtomKind::Index;
  atom.hasSymbols = atom.kind == AtomKind::Symbol;
  for (const Expr &operand : atom.operands) {
    atom.hash = mix(atom.hash, operand.hash());
    atom.hasIndices |= operand.hasIndices();
    atom.hasSymbols |= operand.hasSymbols();
  }
  atom.range = rangeOfAtom(atom);
  return toExpr(std::make_shared<const Atom>(std::move(atom)));
}

} // namespace

int64_t detail::checkedAdd(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result))
    throw Error("a size overflows 64 bits");
  return result;
}

int64_t detail::checkedMul(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result))
    throw Error("a size overflows 64 bits");
  return result;
}

std::strong_ordering detail::compare(const Atom &a, const Atom &b) {
  if (&a == &b)
    return std::strong_ordering::equal;
  if (auto order = std::tie(a.kind, a.family, a.number) <=> std::tie(b.kind, b.family, b.number);
      order != 0)
    return order;
  if (a.kind == AtomKind::Symbol)
    return a.symbol.name <=> b.symbol.name;
  if (a.hash != b.hash)
    return a.hash <=> b.hash;
  return a.operands <=> b.operands;
}

Expr detail::makeAtom(AtomKind kind, std::vector<Expr> operands) {
  return seal({.kind = kind, .operands = std::move(operands)});
}

Expr detail::without(const Term &term, size_t position) {
  Term rest = term;
  rest.factors.erase(rest.factors.begin() + static_cast<ptrdiff_t>(position));
  return toExpr(rest);
}

Expr Expr::symbol(Symbol symbol) { return seal({.symbol = std::move(symbol)}); }

Expr Expr::index(char family, int number, const Expr &extent) {
  if (extent == 1)
    return 0;
  return seal({.kind = AtomKind::Index, .operands = {extent}, .family = family, .number = number});
}

Expr Expr::sum(std::vector<Term> terms, int64_t constant) {
  for (Term &term : terms)
    sortFactors(term.factors);
  // Most often they are those of one expression or two, and so in order already.
  auto precedes = [](auto &a, auto &b) { return compareFactors(a, b) < 0; };
  const auto rest = std::ranges::is_sorted_until(terms, precedes);
  if (!std::is_sorted(rest, terms.end(), precedes))
    std::sort(rest, terms.end(), precedes);
  std::inplace_merge(terms.begin(), rest, terms.end(), precedes);

  Body merged;
  for (Term &term : terms) {
    if (term.factors.empty())
      constant = checkedAdd(constant, term.coefficient);
    else if (!merged.terms.empty() && compareFactors(merged.terms.back(), term) == 0)
      merged.terms.back().coefficient =
          checkedAdd(merged.terms.back().coefficient, term.coefficient);
    else
      merged.terms.push_back(std::move(term));
  }
  std::erase_if(merged.terms, [](const Term &term) { return term.coefficient == 0; });

  Expr result = constant;
  if (merged.terms.empty())
    return result;
  for (const Term &term : merged.terms) {
    Interval range{term.coefficient, term.coefficient};
    merged.hash = mix(merged.hash, term.coefficient);
    for (const AtomRef &factor : term.factors) {
      range = range * factor->range;
      merged.hash = mix(merged.hash, factor->hash);
      merged.hasIndices |= factor->hasIndices;
      merged.hasSymbols |= factor->hasSymbols;
    }
    merged.range = merged.range + range;
  }
  result.body = std::make_shared<const Body>(std::move(merged));
  return result;
}

std::span<const Term> Expr::terms() const {
  return body ? std::span<const Term>(body->terms) : std::span<const Term>();
}

std::optional<int64_t> Expr::constant() const {
  return body ? std::nullopt : std::optional(offset);
}

const Atom *Expr::atom() const {
  if (!body || offset != 0 || body->terms.size() != 1)
    return nullptr;
  const Term &term = body->terms[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

Expr Expr::withConstantTerm(int64_t constant) const {
  Expr result = *this;
  result.offset = constant;
  return result;
}

Interval Expr::range() const {
  Interval constant{offset, offset};
  return body ? body->range + constant : constant;
}

int64_t Expr::knownDivisor() const {
  if (offset == std::numeric_limits<int64_t>::min())
    return 1;
  int64_t divisor = std::abs(offset);
  for (const Term &term : terms()) {
    int64_t multiple = term.coefficient;
    for (const AtomRef &factor : term.factors) {
      int64_t ofFactor = factor->symbol.multipleOf;
      if (factor->kind == AtomKind::Min || factor->kind == AtomKind::Max)
        ofFactor = std::gcd(factor->operands[0].knownDivisor(), factor->operands[1].knownDivisor());
      if (int64_t larger = 0; !__builtin_mul_overflow(multiple, ofFactor, &larger))
        multiple = larger;
    }
    divisor = std::gcd(divisor, multiple);
  }
  return divisor;
}

bool Expr::hasIndices() const { return body && body->hasIndices; }
bool Expr::hasSymbols() const { return body && body->hasSymbols; }
size_t Expr::hash() const { return mix(body ? body->hash : 0, offset); }

bool Expr::operator==(const Expr &other) const {
  if (offset != other.offset || !body || !other.body)
    return offset == other.offset && body == other.body;
  return body->hash == other.body->hash && (*this <=> other) == 0;
}

std::strong_ordering Expr::operator<=>(const Expr &other) const {
  if (body != other.body) {
    auto mine = terms();
    auto theirs = other.terms();
    auto order = std::lexicographical_compare_three_way(
        mine.begin(), mine.end(), theirs.begin(), theirs.end(), [](const Term &a, const Term &b) {
          auto byFactors = compareFactors(a, b);
          return byFactors != 0 ? byFactors : a.coefficient <=> b.coefficient;
        });
    if (order != 0)
      return order;
  }
  return offset <=> other.offset;
}

Expr toExpr(const Term &term) { return Expr::sum({term}, 0); }
Expr toExpr(const AtomRef &atom) { return Expr::sum({Term{1, {atom}}}, 0); }

Expr operator+(const Expr &a, const Expr &b) {
  int64_t constant = checkedAdd(a.constantTerm(), b.constantTerm());
  if (a.isConstant() || b.isConstant())
    return (a.isConstant() ? b : a).withConstantTerm(constant);
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return Expr::sum(std::move(terms), constant);
}

Expr operator-(const Expr &a) { return a * -1; }
Expr operator-(const Expr &a, const Expr &b) { return a + -b; }

Expr operator*(const Expr &a, const Expr &b) {
  if (a == 1 || b == 1)
    return a == 1 ? b : a;
  std::vector<Term> terms;
  auto addScaled = [&](const Expr &expr, int64_t scale) {
    if (scale == 0)
      return;
    for (const Term &term : expr.terms())
      terms.push_back({checkedMul(term.coefficient, scale), term.factors});
  };
  addScaled(a, b.constantTerm());
  addScaled(b, a.constantTerm());
  for (const Term &left : a.terms()) {
    for (const Term &right : b.terms()) {
      Term term{checkedMul(left.coefficient, right.coefficient), left.factors};
      term.factors.insert(term.factors.end(), right.factors.begin(), right.factors.end());
      terms.push_back(std::move(term));
    }
  }
  return Expr::sum(std::move(terms), checkedMul(a.constantTerm(), b.constantTerm()));
}

} // namespace fusec
