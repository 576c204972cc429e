// The passes on primitive graphs.
#pragma once

#include "fusec/Graph/Graph.h"
#include "fusec/Support/Options.h"

namespace fusec {

/// Folds constants and chains of views, shares equal
/// nodes and drops dead ones. Every rewrite keeps each result's bits.
void simplify(Graph &graph);

/// Where only a slice of a reduction's result is used, computes only that slice, and likewise for
/// the work before it that nothing else needs. A sort whose first few positions are all that is
/// used becomes a partial one.
void pushSlices(Graph &graph);

/// Decides where narrow floats round, which operations may approximate, and which products fuse
/// into additions.
void choosePrecision(Graph &graph, const Options &options);

} // namespace fusec
