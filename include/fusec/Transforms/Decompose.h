// From the op graph to the primitive graph, and back.
#pragma once

#include "fusec/Graph/Graph.h"
#include "fusec/Graph/OpGraph.h"
#include "fusec/Support/Options.h"

#include <filesystem>

namespace fusec {

/// Checks the graph, applies autocast, and runs each op's formula. Writes in place become pure
/// values. `defines` fixes symbols; files that the graph names are relative to `directory`.
/// Gives a graph for each entry, or else just one. The interfaces' name is the graph's, or empty.
/// Throws a located `Error` for a bad graph.
std::vector<Graph> decompose(const OpGraph &graph, const Options &options = {},
                             const SymbolValues &defines = {},
                             const std::filesystem::path &directory = {},
                             std::vector<std::string> *filesRead = nullptr);

/// The same graph with its primitives as `fusec.` ops, which `decompose` reads back.
OpGraph toOpGraph(const Graph &graph);

} // namespace fusec
