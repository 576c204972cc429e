// A shorter form of the normal distribution function, which is most of a GELU's arithmetic.
#pragma once

#include "fusec/Graph/Graph.h"

namespace fusec {

/// Rewrites each `0.5 + 0.5 * erf(x)` whose `erf` may be approximate.
void shortenNormalCdfs(Graph &graph);

} // namespace fusec
