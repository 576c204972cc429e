// Axes can only be paired when their extents are spelled alike.
#include "EqualSizes.h"

#include <ranges>

namespace fusec {
namespace {

using Definitions = std::map<std::string, Expr>;

Expr expand(const Definitions &definitions, const Expr &expr) {
  return substitute(expr, [&](const Atom &atom) -> std::optional<Expr> {
    auto found = definitions.find(atom.symbol.name);
    return found == definitions.end() ? std::nullopt : std::optional(found->second);
  });
}

/// Solves `difference == 0` for a symbol, preferably one without a hint.
std::optional<std::pair<std::string, Expr>> solve(const Expr &difference) {
  std::optional<std::pair<std::string, Expr>> solution;
  for (const Term &term : difference.terms() | std::views::reverse) {
    const Atom &atom = *term.factors[0];
    if (term.factors.size() != 1 || atom.kind != AtomKind::Symbol ||
        std::abs(term.coefficient) != 1)
      continue;
    Expr value = (toExpr(term) - difference) * term.coefficient;
    bool isCircular = false;
    forEachAtom(value, [&](const AtomRef &other) { isCircular |= other->hash == atom.hash; });
    // Extents that are constant 0 or 1 have been simplified away, and must not come back.
    bool keepsForm = value.range().min >= 0 && value != 0 && value != 1;
    if (!isCircular && keepsForm && (!solution || !atom.symbol.hint))
      solution.emplace(atom.symbol.name, value);
  }
  return solution;
}

Definitions findDefinitions(const std::vector<Requirement> &requirements) {
  Definitions definitions;
  for (const Requirement &requirement : requirements) {
    const Atom *condition = requirement.condition.atom();
    if (!condition || condition->kind != AtomKind::Zero)
      continue;
    if (auto solution = solve(expand(definitions, condition->operands[0]))) {
      for (auto &[name, value] : definitions)
        value = expand({*solution}, value);
      definitions.insert(*solution);
    }
  }
  return definitions;
}

} // namespace

Graph withEqualSizesUnified(Graph graph) {
  Definitions definitions = findDefinitions(graph.interface.requirements);
  if (definitions.empty())
    return graph;
  auto rewrite = [&](std::span<Expr> exprs) {
    for (Expr &expr : exprs)
      expr = expand(definitions, expr);
  };
  for (auto *parameters : {&graph.interface.inputs, &graph.interface.outputs}) {
    for (Parameter &parameter : *parameters) {
      rewrite(parameter.shape);
      rewrite(parameter.strides);
    }
  }
  for (Node &node : graph.nodes)
    forEachExpr(node, [&](Expr &expr) { expr = expand(definitions, expr); });
  return graph;
}

} // namespace fusec
