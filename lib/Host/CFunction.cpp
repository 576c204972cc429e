// Size expressions as C, with Python's division and no undefined overflow.
#include "CFunction.h"

#include "fusec/Kernel/Target.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace fusec::host {
namespace {

bool isComparison(const Atom &atom) {
  return atom.kind == AtomKind::NonNegative || atom.kind == AtomKind::Zero;
}

/// The exact range of `a op b`, if it fits in 64 bits. C's variables are never infinite, so the
/// infinities count as the ends of int64_t.
std::optional<Interval> exactRange(char op, Interval a, Interval b) {
  const auto ends = [](Interval range) {
    const __int128_t min = range.min;
    return std::array<__int128_t, 2>{min == -Interval::infinity ? min - 1 : min, range.max};
  };
  Interval range{Interval::infinity, -Interval::infinity};
  for (__int128_t x : ends(a)) {
    for (__int128_t y : ends(b)) {
      const __int128_t result = op == '*' ? x * y : op == '+' ? x + y : x - y;
      if (result > Interval::infinity || result < -Interval::infinity)
        return std::nullopt;
      range = {std::min(range.min, static_cast<int64_t>(result)),
               std::max(range.max, static_cast<int64_t>(result))};
    }
  }
  return range;
}

bool isNegatable(int64_t value) { return value < 0 && value >= -Interval::infinity; }

} // namespace

CFunction::CFunction(const Abi &abi, Helpers &helpers, std::string_view signature)
    : abi(abi), helpers(helpers) {
  open(signature);
  line("const {}_args *args = call->args;", abi.prefix);
  line("(void)args;");
}

void CFunction::open(std::string_view head) {
  out.open(head);
  scopes.emplace_back();
}

void CFunction::close(std::string_view tail) {
  scopes.pop_back();
  out.close(tail);
}

void CFunction::openLoop(const std::string &counter, const Expr &count) {
  const std::string end = value(count);
  const std::string name = counters[counter] = fmt::format("i{}", variables++);
  open(fmt::format("for (int64_t {0} = 0; {0} < {1} && !call->status; ++{0})", name, end));
}

std::string CFunction::finish() && {
  close();
  return out.text() + '\n';
}

std::string CFunction::call(std::string_view helper, const std::vector<std::string> &arguments) {
  helpers.emplace(helper);
  return fmt::format("{}({})", helper, fmt::join(arguments, ", "));
}

std::string CFunction::symbol(const std::string &name) const {
  if (name == smCountName)
    return "call->module->multiprocessors";
  auto counter = counters.find(name);
  return counter != counters.end() ? counter->second : "args->" + abi.symbol(name).identifier;
}

std::string CFunction::value(const Expr &expr) {
  if (expr.isConstant())
    return integerLiteral(expr.constantTerm());
  const Atom *atom = expr.atom();
  if (atom != nullptr && atom->kind == AtomKind::Symbol)
    return symbol(atom->symbol.name);
  for (const auto &scope : scopes)
    if (auto known = scope.find(expr); known != scope.end())
      return known->second;
  return declare(expr, atom != nullptr ? define(*atom) : polynomial(expr));
}

std::string CFunction::declare(const Expr &expr, const std::string &definition) {
  std::string name = fmt::format("t{}", variables++);
  line("const int64_t {} = {};", name, definition);
  return scopes.back()[expr] = std::move(name);
}

std::string CFunction::define(const Atom &atom) {
  if (isComparison(atom))
    return comparison(atom, false);
  const std::string a = value(atom.operands.front()), b = value(atom.operands.back());
  const bool dividesAsInC =
      atom.operands.front().range().min >= 0 && atom.operands.back().constant().value_or(0) > 0;
  switch (atom.kind) {
  case AtomKind::FloorDiv: return dividesAsInC ? a + " / " + b : call("floor_div", {"call", a, b});
  case AtomKind::Mod: return dividesAsInC ? a + " % " + b : call("floor_mod", {a, b});
  case AtomKind::Min:
  case AtomKind::Max: {
    std::string result = a;
    for (const Expr &operand : std::span(atom.operands).subspan(1))
      result = call(atom.kind == AtomKind::Min ? "lesser" : "greater", {result, value(operand)});
    return result;
  }
  case AtomKind::Log2Ceil: return call("log2_ceil", {a});
  case AtomKind::Pow2: return call("power_of_two", {a});
  default: bug("a launch plan uses an index variable");
  }
}

/// Moves what is subtracted to the right, so that `1024 - N >= 0` reads `1024 >= N`.
std::string CFunction::comparison(const Atom &atom, bool isNegated) {
  const Expr &difference = atom.operands[0];
  std::vector<Term> subtracted;
  for (const Term &term : difference.terms())
    if (isNegatable(term.coefficient))
      subtracted.push_back({-term.coefficient, term.factors});
  const int64_t constant = difference.constantTerm();
  const Expr right = Expr::sum(std::move(subtracted), isNegatable(constant) ? -constant : 0);
  const std::string a = value(difference + right), b = value(right);
  if (atom.kind == AtomKind::Zero)
    return a + (isNegated ? " != " : " == ") + b;
  return a + (isNegated ? " < " : " >= ") + b;
}

std::vector<std::string> CFunction::tests(const Expr &condition) {
  if (always(condition))
    return {};
  const Expr opposite = !condition;
  if (const Atom *atom = opposite.atom(); atom != nullptr && isComparison(*atom))
    return {comparison(*atom, true)};
  if (condition.terms().size() != 1 || condition.constantTerm() != 0)
    return {value(condition) + " != 0"};
  std::vector<std::string> all;
  for (const AtomRef &factor : condition.terms()[0].factors)
    all.push_back(isComparison(*factor) ? comparison(*factor, false)
                                        : value(toExpr(factor)) + " != 0");
  return all;
}

std::string CFunction::polynomial(const Expr &expr) {
  std::optional<Piece> sum;
  for (const Term &term : expr.terms()) {
    const bool subtracts = sum && isNegatable(term.coefficient);
    const Piece piece = product(term, subtracts);
    sum = sum ? combine(subtracts ? '-' : '+', *sum, piece) : piece;
  }
  ensure(sum.has_value(), "a polynomial has terms");
  const bool subtracts = isNegatable(expr.constantTerm());
  const int64_t size = subtracts ? -expr.constantTerm() : expr.constantTerm();
  if (size == 0)
    return sum->text;
  return combine(subtracts ? '-' : '+', *sum, {integerLiteral(size), {size, size}}).text;
}

/// The coefficient comes last, so that it cannot overflow a product that a later factor makes 0.
CFunction::Piece CFunction::product(const Term &term, bool withoutSign) {
  const auto piece = [&](const AtomRef &atom) { return Piece{value(toExpr(atom)), atom->range}; };
  Piece result = piece(term.factors.front());
  for (const AtomRef &factor : std::span(term.factors).subspan(1))
    result = combine('*', result, piece(factor));
  const int64_t scale = withoutSign ? -term.coefficient : term.coefficient;
  return scale == 1 ? result : combine('*', result, {integerLiteral(scale), {scale, scale}});
}

CFunction::Piece CFunction::combine(char op, const Piece &a, const Piece &b) {
  if (std::optional<Interval> range = exactRange(op, a.range, b.range))
    return {fmt::format("{} {} {}", a.text, op, b.text), *range};
  const char *helper = op == '*' ? "times" : op == '+' ? "plus" : "minus";
  const bool isNonNegative = op != '-' && a.range.min >= 0 && b.range.min >= 0;
  return {call(helper, {"call", a.text, b.text}),
          {isNonNegative ? 0 : -Interval::infinity, Interval::infinity}};
}

} // namespace fusec::host
