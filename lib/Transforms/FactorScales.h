// Moves constant scales from the factors of products to their sums.
#pragma once

#include "fusec/Graph/Graph.h"

namespace fusec {

/// For a scaled part of a tensor, such as the queries of a joined q, k and v. The product can then
/// read that part in place. Only roundings that may be skipped are dropped.
void moveScalesToSums(Graph &graph);

} // namespace fusec
