// Declares symbols and values, and resolves the strings that name them.
#include "Scope.h"

#include "fusec/Ops/Memory.h"
#include "fusec/Ops/SizeParser.h"
#include "fusec/Support/Suggest.h"

#include <algorithm>

namespace fusec {
namespace {

Expr satisfies(const Expr &value, const Symbol &symbol) {
  Expr holds = eq(mod(value, symbol.multipleOf), 0);
  if (symbol.range.min > -Interval::infinity)
    holds = holds && ge(value, symbol.range.min);
  return symbol.range.max < Interval::infinity ? holds && le(value, symbol.range.max) : holds;
}

std::string constraints(const Symbol &symbol) {
  std::string text = fmt::format("at least {}", symbol.range.min);
  if (symbol.range.max < Interval::infinity)
    text += fmt::format(", at most {}", symbol.range.max);
  if (symbol.multipleOf > 1)
    text += fmt::format(" and a multiple of {}", symbol.multipleOf);
  return text;
}

constexpr Interval anyInteger{};

} // namespace

Scope::Scope(Trace &trace, const OpGraph &graph, const SymbolValues &defines)
    : trace(trace), frameNodes(&graph.nodes), defines(defines) {
  std::set<std::string_view> hostScalars;
  for (const InputDecl &input : graph.inputs)
    if (!input.shape && isInteger(parseDType(input.type.text).value_or(DType::Bool)))
      hostScalars.insert(input.name.text);
  for (const SymbolDecl &decl : graph.symbols)
    declare(decl, hostScalars.contains(decl.name.text));
}

void Scope::declare(const SymbolDecl &decl, bool isHostScalar) {
  const auto &[name, loc] = decl.name;
  checkIsNew(decl.name);
  Symbol symbol{name,
                {decl.min.value_or(0), decl.max.value_or(Interval::infinity)},
                decl.multipleOf.value_or(1),
                decl.hint};
  if (symbol.multipleOf < 1)
    fail(loc, "'multiple_of' of '{}' must be positive", name);
  if (symbol.range.min < 0 && !isHostScalar)
    fail(loc, "'min' of '{}' must not be negative; pass it as an integer input", name);
  if (symbol.range.min > symbol.range.max ||
      never(
          ge(floorDiv(symbol.range.max, symbol.multipleOf) * symbol.multipleOf, symbol.range.min)))
    fail(loc, "'{}' cannot be {}", name, constraints(symbol));
  if (symbol.hint && never(satisfies(*symbol.hint, symbol)))
    fail(loc, "the hint for '{}' must be {}", name, constraints(symbol));
  if (isHostScalar) {
    hostSymbols.emplace(name, symbol);
    return;
  }
  symbols.emplace(name, fixed(symbol, loc));
  if (!defines.contains(name))
    trace.builder.interface().symbols.push_back(symbol);
}

Expr Scope::fixed(const Symbol &symbol, SourceLoc loc) const {
  auto define = defines.find(symbol.name);
  if (define == defines.end())
    return Expr::symbol(symbol);
  if (never(satisfies(define->second, symbol)))
    fail(loc, "-D sets '{}' to {}, but it must be {}", symbol.name, define->second,
         constraints(symbol));
  usedDefines.insert(symbol.name);
  return define->second;
}

Expr Scope::hostSymbol(const Word &name) {
  checkIsNew(name);
  // The launch knows no constraints on inputs, so they are required of an unconstrained twin.
  Symbol passed{name.text, anyInteger};
  auto declared = hostSymbols.find(name.text);
  const Symbol &symbol = declared == hostSymbols.end() ? passed : declared->second;
  Expr value = fixed(symbol, name.loc);
  if (value.isConstant())
    trace.builder.require({eq(Expr::symbol(passed), value),
                           fmt::format("'{}' must be {}", name.text, toString(value)), name.loc});
  else
    trace.builder.require({satisfies(Expr::symbol(passed), symbol),
                           fmt::format("'{}' must be {}", name.text, constraints(symbol)),
                           name.loc});
  return symbols.emplace(name.text, value).first->second;
}

Expr Scope::size(const Argument &argument) {
  Expr value;
  if (const auto *integer = std::get_if<int64_t>(&argument.value))
    value = *integer;
  else if (const auto *text = std::get_if<std::string>(&argument.value))
    value = parse(*text, argument.loc, true);
  else
    fail(argument.loc, "expected a size: an integer, or an expression over symbols");
  useSymbols(value);
  if (Expr holds = ge(value, 0); !always(holds)) {
    std::string message = fmt::format("the size {} must not be negative", toString(value));
    if (never(holds))
      throw Error(message, argument.loc);
    trace.builder.require({holds, message, argument.loc});
  }
  return value;
}

Expr Scope::symbol(const std::string &name, SourceLoc loc) {
  Expr value = sizeNamed(name, loc, true);
  useSymbols(value);
  return value;
}

void Scope::useSymbols(const Expr &size) {
  forEachAtom(size, [&](const AtomRef &atom) {
    if (atom->kind == AtomKind::Symbol && symbols.emplace(atom->symbol.name, toExpr(atom)).second)
      trace.builder.interface().symbols.push_back(atom->symbol);
  });
}

Expr Scope::sizeNamed(const std::string &name, SourceLoc loc, bool mayBeNew) const {
  if (auto symbol = symbols.find(name); symbol != symbols.end())
    return symbol->second;
  if (auto slot = slots.find(name); slot != slots.end()) {
    const Val &value = values[slot->second];
    if (!value.isScalar() || !value.asSize())
      fail(loc, "'{}' cannot serve as a size: it is {}", name,
           value.isDefined() ? describe(value) : "None");
    return *value.asSize();
  }
  if (!mayBeNew && !defines.contains(name))
    unknown(name, loc);
  return fixed(Symbol{name}, loc);
}

Expr Scope::parse(const std::string &text, SourceLoc loc, bool mayBeNew) {
  if (symbols.contains(text))
    return symbols.at(text);
  ParsedSize size = parseSize(
      text, loc, [&](const std::string &name, bool) { return sizeNamed(name, loc, mayBeNew); });
  for (const Expr &divisor : size.divisors) {
    useSymbols(divisor);
    trace.builder.require(
        {ne(divisor, 0), fmt::format("the size '{}' divides by zero", text), loc});
  }
  return size.value;
}

Val Scope::lookUp(const std::string &text, SourceLoc loc, bool mayBeNew) {
  if (auto slot = slots.find(text); slot != slots.end()) {
    if (!values[slot->second].isDefined())
      fail(loc, "'{}' is None: its op did not compute it", text);
    return trace.memory().current(values[slot->second], loc);
  }
  if (!symbols.contains(text) && (text == "inf" || text == "-inf" || text == "nan"))
    return std::strtod(text.c_str(), nullptr);
  return trace.scalar(parse(text, loc, mayBeNew));
}

void Scope::define(const Word &name, Val value) {
  checkIsNew(name);
  slots.emplace(name.text, values.size());
  values.push_back(std::move(value));
}

void Scope::defineAs(const Word &name, const std::string &existing) {
  if (name.text == existing)
    return;
  checkIsNew(name);
  slots.emplace(name.text, slots.at(existing));
}

void Scope::rebind(const std::string &name, Val value) {
  values[slots.at(name)] = std::move(value);
}

void Scope::inFrame(const std::vector<OpNode> &nodes, const std::function<void()> &action) {
  auto outerSlots = std::exchange(slots, {});
  const auto *outerNodes = std::exchange(frameNodes, &nodes);
  action();
  frameNodes = outerNodes;
  slots = std::move(outerSlots);
}

void Scope::noteDefines(DefineUses &uses) const {
  for (const auto &symbol : symbols)
    uses.symbols.push_back(symbol.first);
  uses.used.insert(usedDefines.begin(), usedDefines.end());
}

void Scope::checkIsNew(const Word &name) const {
  if (name.text.empty())
    fail(name.loc, "a name must not be empty");
  if (slots.contains(name.text))
    fail(name.loc, "'{}' is already defined", name.text);
  if (symbols.contains(name.text) || usedDefines.contains(name.text))
    fail(name.loc, "'{}' is already a symbol", name.text);
}

void Scope::unknown(const std::string &name, SourceLoc loc) const {
  for (const OpNode &node : *frameNodes)
    for (const std::optional<Word> &result : node.results)
      if (result && result->text == name)
        fail(loc, "'{}' is used before it is defined", name);
  std::vector<std::string_view> names;
  for (const auto &slot : slots)
    names.push_back(slot.first);
  for (const auto &symbol : symbols)
    names.push_back(symbol.first);
  fail(loc, "unknown name '{}'{}", name, didYouMean(name, names));
}

} // namespace fusec
