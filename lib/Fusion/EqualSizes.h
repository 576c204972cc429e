// Uses what a launch checks about sizes.
#pragma once

#include "fusec/Graph/Graph.h"

namespace fusec {

/// The graph with each symbol that must equal another size replaced by that size, in its nodes and
/// in its parameters' shapes and strides.
Graph withEqualSizesUnified(Graph graph);

} // namespace fusec
