// Weights and state outlive a launch, so no argument of a launch may decide their sizes.
#include "Roles.h"

#include <algorithm>
#include <set>

namespace fusec {
namespace {

void checkShape(const InputDecl &decl, const Parameter &input, const Interface &interface) {
  const std::string_view role = inputRoleNames[size_t(decl.role)];
  if (!decl.shape)
    fail(input.loc, "the {} '{}' needs a shape; write [] for one element", role, input.name);
  if (decl.strides)
    fail(input.loc, "the {} '{}' is contiguous, and takes no strides", role, input.name);
  for (const Expr &extent : input.shape) {
    forEachAtom(extent, [&](const AtomRef &atom) {
      const std::string &symbol = atom->symbol.name;
      if (atom->kind == AtomKind::Symbol && decl.role == InputRole::Weight)
        fail(input.loc, "the shape of the weight '{}' must be constant; fix '{}' with -D",
             input.name, symbol);
      if (std::ranges::count(interface.inputs, symbol, &Parameter::name) > 0)
        fail(input.loc, "the shape of the state '{}' must not depend on the input '{}'", input.name,
             symbol);
    });
  }
}

} // namespace

void assignRoles(const OpGraph &graph, Interface &interface) {
  std::set<std::string_view> weightNames;
  for (const InputDecl &decl : graph.inputs)
    if (decl.role == InputRole::Weight)
      weightNames.insert(decl.name.text);
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const InputDecl &decl = graph.inputs[i];
    Parameter &input = interface.inputs[i];
    input.role = decl.role;
    if (decl.role != InputRole::Argument)
      checkShape(decl, input, interface);
    for (const auto &[alias, loc] : decl.aliases) {
      if (decl.role != InputRole::Weight)
        fail(loc, "only a weight has aliases");
      if (!weightNames.insert(alias).second)
        fail(loc, "'{}' already names a weight", alias);
      input.aliases.push_back(alias);
    }
  }
}

} // namespace fusec
