// The rules for weights and state.
#pragma once

#include "fusec/Graph/OpGraph.h"

namespace fusec {

/// Gives the interface's inputs, whose shapes are known, the roles and aliases that `graph`
/// declares. Throws a located `Error` for one that cannot have its role.
void assignRoles(const OpGraph &graph, Interface &interface);

} // namespace fusec
