// Reads symbols off the shapes of tensors.
#include "Sizes.h"

#include <algorithm>
#include <set>

namespace fusec {
namespace {

struct Equation {
  Expr size;
  int64_t extent;
};

std::vector<Equation> shapeEquations(const Interface &interface, const NamedTensors &tensors) {
  std::vector<Equation> equations;
  for (const Parameter &input : interface.inputs) {
    auto given = tensors.find(input.name);
    if (given != tensors.end() && given->second.shape.size() == input.shape.size())
      for (size_t axis = 0; axis < input.shape.size(); ++axis)
        equations.push_back({input.shape[axis], given->second.shape[axis]});
  }
  return equations;
}

const Symbol *asSymbol(const Expr &size) {
  const Atom *atom = size.atom();
  return atom != nullptr && atom->kind == AtomKind::Symbol ? &atom->symbol : nullptr;
}

std::map<std::string, Symbol> unknownsIn(const Expr &size, const SymbolValues &known) {
  std::map<std::string, Symbol> unknowns;
  forEachAtom(size, [&](const AtomRef &atom) {
    if (atom->kind == AtomKind::Symbol && !known.contains(atom->symbol.name))
      unknowns.emplace(atom->symbol.name, atom->symbol);
  });
  return unknowns;
}

/// The least value of `symbol` that meets the equation, found if the size only rises or only falls.
std::optional<int64_t> solve(const Equation &equation, const Symbol &symbol, SymbolValues values) {
  const auto sizeAt = [&](int64_t multiple) {
    values[symbol.name] = multiple * symbol.multipleOf;
    return evaluate(equation.size, values);
  };
  const int64_t least = std::max<int64_t>(symbol.range.min, 0);
  const int64_t limit = std::min(symbol.range.max, int64_t{1} << 40) / symbol.multipleOf;
  int64_t low = least / symbol.multipleOf + (least % symbol.multipleOf != 0 ? 1 : 0), high = low;
  const bool rises = sizeAt(low) <= equation.extent;
  const auto reaches = [&](int64_t multiple) {
    return rises ? sizeAt(multiple) >= equation.extent : sizeAt(multiple) <= equation.extent;
  };
  while (high < limit && !reaches(high))
    high = std::min(2 * high + 1, limit);
  while (low < high) {
    int64_t middle = low + (high - low) / 2;
    if (reaches(middle))
      high = middle;
    else
      low = middle + 1;
  }
  if (sizeAt(low) != equation.extent)
    return std::nullopt;
  return low * symbol.multipleOf;
}

void solveAll(const std::vector<Equation> &equations, SymbolValues &known) {
  for (size_t before = SIZE_MAX; before != known.size();) {
    before = known.size();
    for (const Equation &equation : equations)
      if (auto unknowns = unknownsIn(equation.size, known); unknowns.size() == 1)
        if (auto value = solve(equation, unknowns.begin()->second, known))
          known.emplace(unknowns.begin()->first, *value);
  }
}

/// Gives each stride that is an open symbol without a hint the least value that overlaps nothing.
void packStrides(const Parameter &parameter, SymbolValues &known) {
  for (size_t axis = parameter.strides.size(); axis-- > 0;) {
    const Symbol *symbol = asSymbol(parameter.strides[axis]);
    if (symbol == nullptr || symbol->hint || known.contains(symbol->name))
      continue;
    Expr span = 1;
    for (size_t other = 0; other < parameter.strides.size(); ++other)
      if (unknownsIn(parameter.strides[other], known).empty())
        span = span + max(parameter.shape[other] - 1, 0) * parameter.strides[other];
    Expr stride = ceilDiv(max(span, symbol->range.min), symbol->multipleOf) * symbol->multipleOf;
    known.emplace(symbol->name, evaluate(stride, known));
  }
}

std::set<std::string> symbolsOfShapes(std::span<const Parameter *const> parameters) {
  std::set<std::string> names;
  for (const Parameter *parameter : parameters)
    for (const Expr &size : parameter->shape)
      for (const auto &[name, symbol] : unknownsIn(size, {}))
        names.insert(name);
  return names;
}

} // namespace

SymbolValues chooseSizes(const Interface &interface, SymbolValues known,
                         const NamedTensors &tensors, const SymbolValues &requested) {
  const std::vector<Equation> equations = shapeEquations(interface, tensors);
  for (const auto &[size, extent] : equations)
    if (const Symbol *symbol = asSymbol(size))
      known.emplace(symbol->name, extent);
  known.insert(requested.begin(), requested.end());

  std::vector<const Parameter *> parameters;
  for (const auto *list : {&interface.inputs, &interface.outputs})
    for (const Parameter &parameter : *list)
      parameters.push_back(&parameter);
  const std::set<std::string> inShapes = symbolsOfShapes(parameters);
  for (const Symbol &symbol : interface.symbols) {
    if (known.contains(symbol.name) || !inShapes.contains(symbol.name))
      continue;
    solveAll(equations, known);
    known.emplace(symbol.name, typicalValue(symbol));
  }
  for (const Parameter *parameter : parameters)
    packStrides(*parameter, known);
  for (const Symbol &symbol : interface.symbols)
    known.emplace(symbol.name, typicalValue(symbol));
  return known;
}

} // namespace fusec
