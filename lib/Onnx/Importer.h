// Walks a model's graphs and functions, and runs the record of each node's op.
#pragma once

#include "Refusals.h"
#include "Site.h"

#include <tuple>

namespace fusec::onnx {

using Attributes = std::map<std::string_view, const AttributeProto *>;

/// The names of a graph, or of one call of a function.
struct Scope {
  const Scope *outer = nullptr;
  int64_t opset = 0;
  Attributes arguments; ///< Of the call of the function that this is, or lies in.
  std::map<std::string_view, Binding> names;

  /// With each reference replaced by the caller's attribute, or dropped if there is none.
  Attributes attributesOf(const NodeProto &node) const;
  Binding find(std::string_view name) const;
};

class Importer {
public:
  explicit Importer(const ModelProto &model);

  /// Gives the outputs of the model's graph. `inputs` has those that are not initializers.
  Bindings runModel(std::map<std::string_view, Binding> inputs);
  /// Ends the node that holds the graph if a node within is refused.
  Bindings runSubgraph(const GraphProto &graph, const Scope &outer, const Bindings &arguments);
  Binding stored(const TensorProto &tensor, std::string_view name);

  Emitter emit;
  Refusals refusals;

private:
  Bindings runGraph(const GraphProto &graph, Scope &scope);
  void runNodes(const std::vector<NodeProto> &nodes, Scope &scope);
  Bindings runNode(const NodeProto &node, const Scope &scope);
  Bindings runFunction(const FunctionProto &function, const NodeProto &node, const Scope &outer,
                       const Bindings &arguments);
  const FunctionProto *functionFor(const NodeProto &node) const;
  void refuseUnknownOps(const NodeProto &node);
  Binding lookUp(const Scope &scope, std::string_view name);
  /// Bounds the time and the memory that a small file of functions and loops can take.
  void countSteps(size_t count);

  const ModelProto &model;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const FunctionProto *>
      functions;
  std::map<const TensorProto *, Var> weights;
  std::set<const NodeProto *> searched; ///< For unknown ops.
  size_t steps = 0;
  int depth = 0;
};

} // namespace fusec::onnx
