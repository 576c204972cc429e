// What the ops that run subgraphs share.
#pragma once

#include "fusec/Ops/Trace.h"

namespace fusec {

/// Runs the subgraph that `parameter` names, which must not write its operands.
Vals runPure(Trace &trace, const char *parameter, const std::string &name, Vals operands);
/// Checks that `results` of the subgraph that `parameter` names are like `models`.
Vals likeModels(Trace &trace, const char *parameter, Vals results, const Vals &models);

} // namespace fusec
