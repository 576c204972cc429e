// The two forms of a graph's file, read and written. Readers throw located `Error`s.
#pragma once

#include "fusec/Graph/OpGraph.h"

namespace fusec {

/// Limits far above real use, which keep a reader's time, memory and stack bounded.
constexpr size_t maxGraphBytes = size_t{16} << 20;
constexpr int maxNesting = 100;
constexpr size_t maxNodes = 100'000;

OpGraph readJson(std::string_view source);
OpGraph readText(std::string_view source);
/// Reads JSON if the source starts with a brace, and the text form if not.
OpGraph readGraph(std::string_view source);

/// Either reader gives back the graph that was written, locations apart.
std::string toJson(const OpGraph &graph);
std::string toText(const OpGraph &graph);

} // namespace fusec
