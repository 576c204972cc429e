// Expressions as text.
#include "fusec/Expr/Shape.h"

#include <fmt/core.h>

#include <algorithm>

namespace fusec {
namespace {

bool isInfix(const Atom &atom) {
  return atom.kind == AtomKind::FloorDiv || atom.kind == AtomKind::Mod;
}

std::string bracketed(const Expr &expr) {
  const Atom *atom = expr.atom();
  bool isBare = atom ? !isInfix(*atom) : expr.isConstant() && expr.constantTerm() >= 0;
  return isBare ? toString(expr) : "(" + toString(expr) + ")";
}

/// `difference OP 0`, with the negative terms moved to the right.
std::string comparison(const Expr &difference, std::string_view op) {
  std::vector<Term> positive;
  std::ranges::copy_if(difference.terms(), std::back_inserter(positive),
                       [](const Term &term) { return term.coefficient > 0; });
  Expr left = positive.empty() ? difference.constantTerm() : Expr::sum(positive, 0);
  return fmt::format("({} {} {})", toString(left), op, toString(left - difference));
}

std::string spell(const Atom &atom) {
  if (atom.kind == AtomKind::Symbol)
    return atom.symbol.name;
  const Expr &a = atom.operands.front();
  const Expr &b = atom.operands.back();
  switch (atom.kind) {
  case AtomKind::FloorDiv: return bracketed(a) + " // " + bracketed(b);
  case AtomKind::Mod: return bracketed(a) + " % " + bracketed(b);
  case AtomKind::Min: return fmt::format("min({}, {})", toString(a), toString(b));
  case AtomKind::Max: return fmt::format("max({}, {})", toString(a), toString(b));
  case AtomKind::NonNegative: return comparison(a, ">=");
  case AtomKind::Zero: return comparison(a, "==");
  case AtomKind::Log2Ceil: return fmt::format("log2_ceil({})", toString(a));
  case AtomKind::Pow2: return fmt::format("pow2({})", toString(a));
  default: return fmt::format("{}{}", atom.family, atom.number);
  }
}

void appendSign(std::string &text, int64_t number) {
  if (text.empty())
    text = number < 0 ? "-" : "";
  else
    text += number < 0 ? " - " : " + ";
}

uint64_t magnitude(int64_t number) {
  return number < 0 ? 0 - static_cast<uint64_t>(number) : static_cast<uint64_t>(number);
}

} // namespace

std::string toString(const Expr &expr) {
  std::string text;
  for (const Term &term : expr.terms()) {
    bool standsAlone = term.factors.size() == 1 &&
                       (term.coefficient == 1 || (term.coefficient == -1 && !text.empty()));
    appendSign(text, term.coefficient);
    if (magnitude(term.coefficient) != 1)
      text += fmt::format("{} * ", magnitude(term.coefficient));
    for (const AtomRef &factor : term.factors) {
      if (&factor != term.factors.data())
        text += " * ";
      text += isInfix(*factor) && !standsAlone ? "(" + spell(*factor) + ")" : spell(*factor);
    }
  }
  if (expr.constantTerm() != 0 || text.empty()) {
    appendSign(text, expr.constantTerm());
    text += std::to_string(magnitude(expr.constantTerm()));
  }
  return text;
}

std::string toString(std::span<const Expr> shape) {
  std::string text;
  for (const Expr &size : shape)
    text += (text.empty() ? "" : ", ") + toString(size);
  return "[" + text + "]";
}

} // namespace fusec
