// Names the symbols, and settles their limits.
#include "Symbols.h"

#include "Writer.h"
#include "fusec/Expr/Names.h"

#include <algorithm>
#include <set>

namespace fusec::onnx {
namespace {

constexpr size_t maxSymbols = 4096;

/// The symbol and the constant that an atom compares, as `min(n, 512)` and `n <= 512` do.
std::optional<std::pair<Symbol, int64_t>> comparedIn(const Atom &atom) {
  if (atom.operands.empty())
    return std::nullopt;
  Expr difference = atom.operands[0] - (atom.operands.size() > 1 ? atom.operands[1] : 0);
  if (difference.constantTerm() == INT64_MIN)
    return std::nullopt;
  if (difference.constantTerm() > 0)
    difference = -difference;
  const Expr variable = difference.withConstantTerm(0);
  if (!variable.atom() || variable.atom()->kind != AtomKind::Symbol)
    return std::nullopt;
  return std::pair(variable.atom()->symbol, -difference.constantTerm());
}

/// Whether the condition is false for all of a range, which must hold a size that the symbol
/// allows.
bool failsWithin(const Expr &condition, Symbol symbol, Interval range) {
  if (range.max / symbol.multipleOf * symbol.multipleOf < range.min)
    return false;
  symbol.range = range;
  return never(substitute(condition, [&](const Atom &atom) -> std::optional<Expr> {
    if (atom.kind == AtomKind::Symbol && atom.symbol.name == symbol.name)
      return Expr::symbol(symbol);
    return std::nullopt;
  }));
}

Interval rangeOf(const SymbolDecl &symbol) {
  return {symbol.min.value_or(0), symbol.max.value_or(Interval::infinity)};
}

void checkLimits(const SymbolDecl &symbol) {
  const auto [least, most] = rangeOf(symbol);
  const int64_t multiple = symbol.multipleOf.value_or(1);
  if (least < 0 || multiple < 1 || most / multiple * multiple < least)
    fail({}, "no size meets the limits of '{}'", symbol.name.text);
  if (symbol.hint && (*symbol.hint < least || *symbol.hint > most))
    fail({}, "the hint for '{}' is {}, but it must be {}", symbol.name.text, *symbol.hint,
         *symbol.hint < least ? fmt::format("at least {}", least)
                              : fmt::format("at most {}", most));
}

} // namespace

Symbols::Symbols(const GraphProto &graph, const OnnxOptions &options) {
  std::set<std::string_view> stored;
  for (const TensorProto &tensor : graph.initializers)
    stored.insert(tensor.name);
  std::set<std::string, std::less<>> taken{"inf", "nan"};
  for (const auto *list : {&graph.inputs, &graph.outputs})
    for (const ValueInfoProto &value : *list)
      taken.emplace(value.name);

  std::map<std::string_view, size_t> byName;
  for (const ValueInfoProto &input : graph.inputs) {
    if (!input.shape || stored.contains(input.name))
      continue;
    for (const Dimension &dimension : *input.shape) {
      if (dimension.size >= 0)
        continue;
      // Some converters write a question mark for each dimension that has no name.
      const bool isNamed = !dimension.name.empty() && dimension.name != "?";
      symbolOf[&dimension] =
          isNamed ? byName.emplace(dimension.name, symbols.size()).first->second : symbols.size();
      if (symbolOf[&dimension] < symbols.size())
        continue;
      if (symbols.size() == maxSymbols)
        fail({}, "its inputs have more than the limit of {} dimensions", maxSymbols);
      const std::string unnamed =
          fmt::format("{}_{}", input.name, &dimension - input.shape->data());
      std::string name = plainName(isNamed ? dimension.name : unnamed, false);
      while (isIndexName(name) || !taken.insert(name).second)
        name += '_';
      symbols.push_back({{name}});
    }
  }

  for (const SymbolDecl &given : options.symbols) {
    SymbolDecl &symbol = named(given.name.text, "--symbol");
    for (auto field :
         {&SymbolDecl::min, &SymbolDecl::max, &SymbolDecl::multipleOf, &SymbolDecl::hint})
      if (given.*field)
        symbol.*field = given.*field;
    checkLimits(symbol);
  }
  for (const auto &[name, size] : options.fixedSymbols) {
    SymbolDecl &symbol = named(name, "-D");
    if (size < symbol.min.value_or(0) || size > symbol.max.value_or(size))
      fail({}, "-D sets '{}' to {}, which is outside its limits", name, size);
    symbol = {symbol.name, size, size, symbol.multipleOf};
    checkLimits(symbol);
  }
}

SymbolDecl *Symbols::find(std::string_view name) {
  for (SymbolDecl &symbol : symbols)
    if (symbol.name.text == name)
      return &symbol;
  return nullptr;
}

SymbolDecl &Symbols::named(const std::string &name, const char *flag) {
  if (SymbolDecl *symbol = find(name))
    return *symbol;
  std::string list;
  for (const SymbolDecl &symbol : symbols)
    list += (list.empty() ? "" : ", ") + symbol.name.text;
  fail({}, "{} names '{}', but its symbols are: {}", flag, name, list.empty() ? "none" : list);
}

Shape Symbols::shapeOf(const ValueInfoProto &input) const {
  Shape shape;
  for (const Dimension &dimension : input.shape.value()) {
    if (dimension.size >= 0) {
      shape.emplace_back(dimension.size);
      continue;
    }
    const SymbolDecl &decl = symbols[symbolOf.at(&dimension)];
    const Interval range = rangeOf(decl);
    shape.push_back(
        range.min == range.max
            ? Expr(range.min)
            : Expr::symbol({decl.name.text, range, decl.multipleOf.value_or(1), decl.hint}));
  }
  return shape;
}

bool Symbols::tighten(const std::vector<Requirement> &requirements) {
  bool changed = false;
  for (const Requirement &requirement : requirements) {
    forEachAtom(requirement.condition, [&](const AtomRef &atom) {
      const auto compared = comparedIn(*atom);
      if (!compared)
        return;
      const auto &[symbol, limit] = *compared;
      SymbolDecl &decl = *find(symbol.name);
      const Interval range = rangeOf(decl);
      if (limit < range.min || limit > range.max)
        return;
      if (limit < range.max && failsWithin(requirement.condition, symbol, {limit + 1, range.max}))
        decl.max = limit;
      if (limit > range.min && failsWithin(requirement.condition, symbol, {range.min, limit - 1}))
        decl.min = limit;
      checkLimits(decl);
      changed |= rangeOf(decl).min != range.min || rangeOf(decl).max != range.max;
    });
  }
  return changed;
}

} // namespace fusec::onnx
