// Walks over expressions: substitution and evaluation.
#include "Internal.h"

#include "fusec/Support/Error.h"

#include <algorithm>
#include <bit>

namespace fusec {
using namespace detail;
namespace {

bool isVariable(const Atom &atom) {
  return atom.kind == AtomKind::Symbol || atom.kind == AtomKind::Index;
}

std::optional<Expr> substituteChanged(const Expr &expr, const Replacement &replacement);

std::optional<Expr> substituteChanged(const Atom &atom, const Replacement &replacement) {
  if (isVariable(atom))
    if (auto value = replacement(atom))
      return value;
  std::vector<Expr> operands;
  for (size_t i = 0; i < atom.operands.size(); ++i) {
    if (auto changed = substituteChanged(atom.operands[i], replacement)) {
      if (operands.empty())
        operands = atom.operands;
      operands[i] = *changed;
    }
  }
  if (operands.empty())
    return std::nullopt;
  return atom.kind == AtomKind::Index ? Expr::index(atom.family, atom.number, operands[0])
                                      : rebuild(atom.kind, operands);
}

/// Nothing if the expression stays as it is.
std::optional<Expr> substituteChanged(const Expr &expr, const Replacement &replacement) {
  std::vector<Term> terms;
  int64_t constant = expr.constantTerm();
  bool anyChanged = false;
  for (const Term &term : expr.terms()) {
    Term kept{term.coefficient, {}};
    Expr replaced = 1;
    for (const AtomRef &factor : term.factors) {
      if (auto changed = substituteChanged(*factor, replacement))
        replaced = replaced * *changed;
      else
        kept.factors.push_back(factor);
    }
    if (kept.factors.size() == term.factors.size()) {
      terms.push_back(std::move(kept));
      continue;
    }
    anyChanged = true;
    replaced = replaced * toExpr(kept);
    terms.insert(terms.end(), replaced.terms().begin(), replaced.terms().end());
    constant = checkedAdd(constant, replaced.constantTerm());
  }
  if (!anyChanged)
    return std::nullopt;
  return recombine(Expr::sum(std::move(terms), constant));
}

} // namespace

int64_t detail::applyAtom(AtomKind kind, int64_t a, int64_t b) {
  switch (kind) {
  case AtomKind::FloorDiv:
    if (b == 0 || b == -1)
      return checkedMul(a, b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
  case AtomKind::Mod:
    if (b == 0 || b == -1)
      return b == 0 ? a : 0;
    return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
  case AtomKind::Min: return std::min(a, b);
  case AtomKind::Max: return std::max(a, b);
  case AtomKind::NonNegative: return a >= 0;
  case AtomKind::Zero: return a == 0;
  case AtomKind::Log2Ceil:
    return a <= 1 ? 0 : static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(a - 1)));
  case AtomKind::Pow2: return int64_t(1) << std::clamp<int64_t>(a, 0, 62);
  default: bug("a variable is no operation");
  }
}

Expr substitute(const Expr &expr, const Replacement &replacement) {
  return substituteChanged(expr, replacement).value_or(expr);
}

Expr substitute(const Expr &expr, char family, std::span<const Expr> values) {
  if (!expr.hasIndices())
    return expr;
  return substitute(expr, [&](const Atom &atom) -> std::optional<Expr> {
    if (atom.kind != AtomKind::Index || atom.family != family)
      return std::nullopt;
    ensure(static_cast<size_t>(atom.number) < values.size(), "each index has a value");
    return values[atom.number];
  });
}

void forEachAtom(const Expr &expr, const std::function<void(const AtomRef &)> &visit) {
  for (const Term &term : expr.terms()) {
    for (const AtomRef &factor : term.factors) {
      if (!isVariable(*factor))
        for (const Expr &operand : factor->operands)
          forEachAtom(operand, visit);
      visit(factor);
    }
  }
}

int64_t evaluate(const Expr &expr, const std::function<int64_t(const Atom &)> &variable) {
  int64_t total = expr.constantTerm();
  for (const Term &term : expr.terms()) {
    int64_t product = term.coefficient;
    for (const AtomRef &factor : term.factors) {
      const auto &operands = factor->operands;
      product = checkedMul(
          product, isVariable(*factor)
                       ? variable(*factor)
                       : applyAtom(factor->kind, evaluate(operands[0], variable),
                                   operands.size() > 1 ? evaluate(operands[1], variable) : 0));
    }
    total = checkedAdd(total, product);
  }
  return total;
}

int64_t evaluate(const Expr &expr, const SymbolValues &symbols) {
  return evaluate(expr, [&](const Atom &atom) {
    auto found = symbols.find(atom.symbol.name);
    if (atom.kind != AtomKind::Symbol || found == symbols.end())
      bug("no value for a variable of {}", toString(expr));
    return found->second;
  });
}

int64_t typicalValue(const Symbol &symbol) {
  if (symbol.hint)
    return *symbol.hint;
  constexpr int64_t middling = 1024;
  int64_t value = std::max(std::min(middling, symbol.range.max), symbol.range.min);
  int64_t multiple = value - value % symbol.multipleOf;
  return multiple >= std::max<int64_t>(symbol.range.min, 1) ||
                 multiple > symbol.range.max - symbol.multipleOf
             ? multiple
             : multiple + symbol.multipleOf;
}

int64_t atHints(const Expr &size) {
  try {
    return evaluate(size, [](const Atom &atom) {
      return atom.kind == AtomKind::Symbol ? typicalValue(atom.symbol) : 0;
    });
  } catch (const Error &) {
    return Interval::infinity;
  }
}

} // namespace fusec
