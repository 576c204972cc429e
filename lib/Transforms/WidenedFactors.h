// Gives f32 products of widened 16-bit factors the form of 16-bit products.
#pragma once

#include "fusec/Graph/Graph.h"

namespace fusec {

/// For `q.float() @ k.float()` and the like, which tensor cores can then take. `mayRelax` tells, by
/// node, whether the last bits of a sum may change.
void narrowWidenedFactors(Graph &graph, const std::vector<bool> &mayRelax);

} // namespace fusec
