// Turns the entries of a graph into graphs of their own.
#include "fusec/Graph/OpGraph.h"

namespace fusec {

OpGraph flattenEntry(const OpGraph &graph, const OpGraph &entry) {
  OpGraph flat{graph.name,   graph.symbols, graph.subgraphs,
               graph.inputs, graph.nodes,   entry.outputs};
  flat.symbols.insert(flat.symbols.end(), entry.symbols.begin(), entry.symbols.end());
  flat.inputs.insert(flat.inputs.end(), entry.inputs.begin(), entry.inputs.end());
  flat.nodes.insert(flat.nodes.end(), entry.nodes.begin(), entry.nodes.end());
  return flat;
}

} // namespace fusec
