// A node that is refused leaves its outputs lost. The walk goes on, to find the other refusals.
#include "Importer.h"

#include "Ops/Records.h"
#include "Types.h"

#include <algorithm>

namespace fusec::onnx {
namespace {

constexpr int64_t oldestOpset = 7, newestOpset = 29;
constexpr size_t maxSteps = 1'000'000;
constexpr int maxDepth = 64;

/// Ends a node without a refusal of its own, since an earlier one is the cause.
struct Lost {};

bool hasLost(const Bindings &bindings) { return std::ranges::any_of(bindings, &Binding::isLost); }

std::string opName(const NodeProto &node) {
  return fmt::format("{}{}{}", node.domain, node.domain.empty() ? "" : ".", node.op);
}

std::string_view firstOutput(const NodeProto &node) {
  return node.outputs.empty() ? "" : node.outputs[0];
}

std::string_view nodeName(const NodeProto &node) {
  return node.name.empty() ? firstOutput(node) : node.name;
}

int64_t ownOpset(const Opsets &opsets, int64_t fallback) {
  const int64_t version = opsets.contains("") ? opsets.at("") : fallback;
  if (version < oldestOpset || version > newestOpset)
    fail({}, "its opset is {}, and fusec knows {} to {}; onnx.version_converter can convert it",
         version, oldestOpset, newestOpset);
  return version;
}

/// The low half of each byte comes first. Shifting an i8 to the right keeps its sign.
Var unpack(const Var &bytes, const Shape &shape) {
  const Var low = call("bitwise_right_shift", {call("bitwise_left_shift", {bytes, 4}), 4});
  const Var high = call("bitwise_right_shift", {bytes, 4});
  const Var pairs = call("stack", {{low, high}, -1});
  return pairs.reshape({product(pairs.shape())}).narrow(0, 0, product(shape)).reshape(shape);
}

} // namespace

Attributes Scope::attributesOf(const NodeProto &node) const {
  Attributes attributes;
  for (const AttributeProto &attribute : node.attributes) {
    if (attribute.reference.empty())
      attributes[attribute.name] = &attribute;
    else if (const auto given = arguments.find(attribute.reference); given != arguments.end())
      attributes[attribute.name] = given->second;
  }
  return attributes;
}

Binding Scope::find(std::string_view name) const {
  for (const Scope *scope = this; scope && !name.empty(); scope = scope->outer)
    if (const auto found = scope->names.find(name); found != scope->names.end())
      return found->second;
  Binding missing;
  if (!name.empty())
    missing.refusal = fmt::format("nothing before it defines '{}'", name);
  return missing;
}

Importer::Importer(const ModelProto &model) : model(model) {
  for (const FunctionProto &function : model.functions)
    functions[{function.domain, function.name, function.overload}] = &function;
}

void Importer::countSteps(size_t count) {
  if ((steps += count) > maxSteps)
    throw TooLarge{fmt::format("it runs more than the limit of {} nodes and operands", maxSteps)};
}

Binding Importer::lookUp(const Scope &scope, std::string_view name) {
  Binding binding = scope.find(name);
  countSteps(1 + (binding.sequence ? binding.sequence->size() / 16 : 0));
  return binding;
}

Binding Importer::stored(const TensorProto &tensor, std::string_view name) {
  countSteps(1);
  const ElementType type = elementType(tensor.type);
  Binding binding;
  if (!type.dtype) {
    binding.refusal = fmt::format("the element type {} is not supported", type.name);
    return binding;
  }
  const TensorView view{std::string(name), *type.dtype,
                        type.isPacked ? Integers{std::ssize(tensor.bytes)} : tensor.dims,
                        tensor.bytes};
  // A function's constant is one weight, however often the function is called.
  binding.tensor = weights.contains(&tensor) ? weights.at(&tensor) : emit.stored(view);
  if (!binding.tensor.producer())
    weights[&tensor] = binding.tensor;
  binding.tensor.definition().name = name;
  binding.isPacked = type.isPacked;
  if (type.isPacked)
    binding.tensor = unpack(binding.tensor, {tensor.dims.begin(), tensor.dims.end()});
  return binding;
}

Bindings Importer::runModel(std::map<std::string_view, Binding> inputs) {
  Scope scope{.opset = ownOpset(model.opsets, newestOpset), .names = std::move(inputs)};
  return runGraph(model.graph, scope);
}

Bindings Importer::runSubgraph(const GraphProto &graph, const Scope &outer,
                               const Bindings &arguments) {
  if (arguments.size() != graph.inputs.size())
    fail({}, "its graph takes {} inputs, not {}", graph.inputs.size(), arguments.size());
  Scope scope{&outer, outer.opset, outer.arguments};
  for (size_t i = 0; i < arguments.size(); ++i) {
    countSteps(1);
    scope.names[graph.inputs[i].name] = arguments[i];
  }
  const std::string_view origin = emit.origin;
  Bindings results = runGraph(graph, scope);
  emit.origin = origin;
  if (hasLost(results))
    throw Lost();
  return results;
}

Bindings Importer::runGraph(const GraphProto &graph, Scope &scope) {
  countSteps(1);
  for (const TensorProto &tensor : graph.initializers) {
    emit.origin = tensor.name;
    scope.names[tensor.name] = stored(tensor, tensor.name);
  }
  runNodes(graph.nodes, scope);
  Bindings results;
  for (const ValueInfoProto &output : graph.outputs)
    results.push_back(lookUp(scope, output.name));
  return results;
}

void Importer::runNodes(const std::vector<NodeProto> &nodes, Scope &scope) {
  if (++depth > maxDepth)
    throw TooLarge{fmt::format("its functions and graphs nest deeper than {}", maxDepth)};
  Binding lost;
  lost.isLost = true;
  for (const NodeProto &node : nodes) {
    Bindings results(node.outputs.size(), lost);
    try {
      results = runNode(node, scope);
    } catch (const Error &error) {
      refusals.add(opName(node), nodeName(node), error.what());
    } catch (const Lost &) {
      refuseUnknownOps(node);
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      countSteps(1);
      if (!node.outputs[i].empty())
        scope.names[node.outputs[i]] = results[i];
    }
  }
  --depth;
}

const FunctionProto *Importer::functionFor(const NodeProto &node) const {
  const auto found = functions.find({node.domain, node.op, node.overload});
  return found == functions.end() ? nullptr : found->second;
}

Bindings Importer::runNode(const NodeProto &node, const Scope &scope) {
  countSteps(1);
  Bindings inputs;
  for (const std::string_view name : node.inputs)
    inputs.push_back(lookUp(scope, name));
  if (const FunctionProto *function = functionFor(node))
    return runFunction(*function, node, scope, inputs);
  const Record *record = records().find(opName(node));
  if (!record || hasLost(inputs))
    throw Lost();

  emit.origin = firstOutput(node);
  Site site(*this, node, scope, std::move(inputs));
  Bindings results = record->run(site);
  site.checkAllIsRead();
  results.resize(node.outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    Binding &result = results[i];
    if (site.wants(i) && !result.tensor && !result.sequence && result.refusal.empty())
      fail({}, "its output {} is not supported", i);
    if (!site.wants(i) || !result.tensor)
      continue;
    result.tensor = emit.folded(result.tensor);
    if (std::string &name = result.tensor.definition().name; name.empty())
      name = node.outputs[i];
  }
  return results;
}

Bindings Importer::runFunction(const FunctionProto &function, const NodeProto &node,
                               const Scope &outer, const Bindings &arguments) {
  if (arguments.size() > function.inputs.size() || node.outputs.size() > function.outputs.size())
    fail({}, "it has more inputs or outputs than its function");
  Scope scope{nullptr, ownOpset(function.opsets, outer.opset), outer.attributesOf(node)};
  for (const AttributeProto &attribute : function.defaults)
    scope.arguments.emplace(attribute.name, &attribute);
  for (size_t i = 0; i < function.inputs.size(); ++i) {
    countSteps(1);
    scope.names[function.inputs[i]] = i < arguments.size() ? arguments[i] : Binding();
  }
  runNodes(function.nodes, scope);
  Bindings results;
  while (results.size() < node.outputs.size())
    results.push_back(lookUp(scope, function.outputs[results.size()]));
  return results;
}

/// Reports the unknown ops in a node that cannot run, and in its graphs and functions. Nothing else
/// can be checked without its inputs.
void Importer::refuseUnknownOps(const NodeProto &outermost) {
  std::vector<const NodeProto *> pending{&outermost};
  const auto add = [&](const std::vector<NodeProto> &nodes) {
    for (const NodeProto &node : nodes) {
      countSteps(1);
      pending.push_back(&node);
    }
  };
  while (!pending.empty()) {
    const NodeProto &node = *pending.back();
    pending.pop_back();
    if (!searched.insert(&node).second)
      continue;
    if (const FunctionProto *function = functionFor(node))
      add(function->nodes);
    else if (!records().find(opName(node)))
      refusals.add(opName(node), nodeName(node), whyUnknown(opName(node)));
    for (const AttributeProto &attribute : node.attributes)
      if (attribute.graph)
        add(attribute.graph->nodes);
  }
}

} // namespace fusec::onnx
