// The functions of a stub that depend on its graph.
#pragma once

#include "CFunction.h"
#include "fusec/Kernel/Plan.h"

namespace fusec::host {

/// `int check_arguments(struct call *)`, which returns the status of the sizes.
std::string checkFunction(const Abi &abi, Helpers &helpers);
/// `int64_t workspace_SUFFIX(struct call *)`
std::string workspaceFunction(const Plan &plan, const std::string &suffix, const Abi &abi,
                              Helpers &helpers);
/// `void follow_SUFFIX(struct call *)`, which calls `enqueue` for each launch of the plan.
std::string planFunction(const Plan &plan, const std::string &suffix, const Abi &abi,
                         Helpers &helpers);

} // namespace fusec::host
