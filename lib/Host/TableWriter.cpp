// The words and values of the runtime's tables.
#include "TableWriter.h"

#include "fusec/Support/Error.h"

#include <cstring>

namespace fusec::host {

TableWriter::TableWriter() : words(sizeof(RtTables) / sizeof(int32_t)) {}

RtPlace TableWriter::add(std::string_view bytes) {
  const auto [entry, isNew] = places.emplace(bytes, words.size());
  if (isNew && !bytes.empty()) {
    words.resize(words.size() + (bytes.size() + sizeof(int32_t) - 1) / sizeof(int32_t));
    std::memcpy(&words[entry->second], bytes.data(), bytes.size());
  }
  return entry->second;
}

RtValueId TableWriter::add(RtValue value) {
  const auto [entry, isNew] = ids.emplace(std::array{value.op, value.a, value.b}, values.size());
  if (isNew)
    values.push_back(value);
  return entry->second;
}

RtValueId TableWriter::constant(int64_t value) {
  return add({RtOpConstant, static_cast<int32_t>(value), static_cast<int32_t>(value >> 32), 0});
}

RtValueId TableWriter::leaf(RtOp op, int32_t a) { return add({op, a, 0, op == RtOpCounter}); }

RtValueId TableWriter::apply(RtOp op, RtValueId a, RtValueId b) {
  return add({op, a, b, values[a].usesCounter | values[b].usesCounter});
}

std::vector<int32_t> TableWriter::finish(RtTables tables) && {
  tables.values = list(values);
  std::memcpy(words.data(), &tables, sizeof tables);
  return std::move(words);
}

void ExprWriter::define(const std::string &symbol, RtValueId value) {
  const auto [entry, isNew] = symbols.emplace(symbol, value);
  if (!isNew && entry->second != value)
    known.clear();
  entry->second = value;
}

RtValueId ExprWriter::operator()(const Expr &expr) {
  if (expr.isConstant())
    return out.constant(expr.constantTerm());
  if (const auto found = known.find(expr); found != known.end())
    return found->second;
  const auto [added, subtracted] = sides(expr);
  return known[expr] =
             subtracted == out.constant(0) ? added : out.apply(RtOpSubtract, added, subtracted);
}

RtList ExprWriter::operator()(std::span<const Expr> exprs) {
  std::vector<RtValueId> values;
  for (const Expr &expr : exprs)
    values.push_back((*this)(expr));
  return out.list(values);
}

std::pair<RtValueId, RtValueId> ExprWriter::sides(const Expr &expr) {
  const auto isNegatable = [](int64_t value) { return value < 0 && value >= -Interval::infinity; };
  std::vector<RtValueId> added, subtracted;
  for (const Term &term : expr.terms()) {
    if (isNegatable(term.coefficient))
      subtracted.push_back(product(term, -term.coefficient));
    else
      added.push_back(product(term, term.coefficient));
  }
  if (const int64_t constant = expr.constantTerm(); isNegatable(constant))
    subtracted.push_back(out.constant(-constant));
  else if (constant != 0)
    added.push_back(out.constant(constant));
  const RtValueId left = sum(added);
  return {left, sum(subtracted)};
}

/// A balanced tree, since the runtime recurses through it.
RtValueId ExprWriter::sum(std::span<const RtValueId> terms) {
  if (terms.size() < 2)
    return terms.empty() ? out.constant(0) : terms[0];
  const RtValueId left = sum(terms.first(terms.size() / 2));
  return out.apply(RtOpAdd, left, sum(terms.subspan(terms.size() / 2)));
}

/// The coefficient comes last, so that it cannot overflow a product that a later factor makes 0.
RtValueId ExprWriter::product(const Term &term, int64_t coefficient) {
  RtValueId result = atom(*term.factors.front());
  for (const AtomRef &factor : std::span(term.factors).subspan(1))
    result = out.apply(RtOpMultiply, result, atom(*factor));
  return coefficient == 1 ? result : out.apply(RtOpMultiply, result, out.constant(coefficient));
}

RtValueId ExprWriter::atom(const Atom &atom) {
  const auto fold = [&](RtOp op) {
    RtValueId result = (*this)(atom.operands.front());
    if (atom.operands.size() == 1)
      return out.apply(op, result, result);
    for (const Expr &operand : std::span(atom.operands).subspan(1))
      result = out.apply(op, result, (*this)(operand));
    return result;
  };
  const auto compare = [&](RtOp op) {
    const auto [left, right] = sides(atom.operands[0]);
    return out.apply(op, left, right);
  };
  switch (atom.kind) {
  case AtomKind::Symbol: return symbol(atom.symbol.name);
  case AtomKind::FloorDiv: return fold(RtOpFloorDiv);
  case AtomKind::Mod: return fold(RtOpMod);
  case AtomKind::Min: return fold(RtOpMin);
  case AtomKind::Max: return fold(RtOpMax);
  case AtomKind::Log2Ceil: return fold(RtOpLog2Ceil);
  case AtomKind::Pow2: return fold(RtOpPow2);
  case AtomKind::NonNegative: return compare(RtOpAtLeast);
  case AtomKind::Zero: return compare(RtOpEqual);
  case AtomKind::Index: break;
  }
  bug("a launch plan uses an index variable");
}

} // namespace fusec::host
