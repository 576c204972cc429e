// Runs the steps of hoisting on each entry, and tidies the interfaces that they leave.
#include "Steps.h"
#include "fusec/Transforms/Passes.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace fusec {
namespace {

/// Arguments stay, since callers set their fields.
void dropDeadInputs(Graph &graph) {
  std::vector<Parameter> &inputs = graph.interface.inputs;
  std::vector<bool> isRead(inputs.size());
  for (const Node &node : graph.nodes)
    if (const auto *input = node.as<prim::Input>())
      isRead[input->index] = true;
  std::vector<int> numbers;
  std::vector<Parameter> kept;
  for (Parameter &input : inputs) {
    const bool isLive =
        isRead[numbers.size()] || input.isUpdated || input.role == InputRole::Argument;
    numbers.push_back(static_cast<int>(kept.size()));
    if (isLive)
      kept.push_back(std::move(input));
  }
  inputs = std::move(kept);
  for (Update &update : graph.updates)
    update.input = numbers[update.input];
  for (Node &node : graph.nodes) {
    if (auto *input = std::get_if<prim::Input>(&node.primitive))
      input->index = numbers[input->index];
    else if (auto *host = std::get_if<prim::Host>(&node.primitive);
             host && host->value.kind == HostValue::Kind::Scalar)
      host->value.input = numbers[host->value.input];
  }
}

void dropDeadSymbols(Graph &graph) {
  std::set<std::string> used;
  const auto note = [&](const Expr &expr) {
    forEachAtom(expr, [&](const AtomRef &atom) { used.insert(atom->symbol.name); });
  };
  Interface &interface = graph.interface;
  for (const Node &node : graph.nodes)
    forEachExpr(node, note);
  for (const Requirement &requirement : interface.requirements)
    note(requirement.condition);
  for (const auto *tensors : {&interface.inputs, &interface.outputs}) {
    for (const Parameter &tensor : *tensors) {
      std::ranges::for_each(tensor.shape, note);
      std::ranges::for_each(tensor.strides, note);
    }
  }
  std::erase_if(interface.symbols, [&](const Symbol &each) { return !used.contains(each.name); });
}

/// Waits for the whole layout, since a later entry may put a tensor within another.
void noteAlignments(Graph &graph, const WeightLayout &layout) {
  for (Parameter &input : graph.interface.inputs)
    if (input.prepared >= 0)
      input.alignment =
          static_cast<int>(std::gcd(layout.tensors[input.prepared].offset, weightAlignment));
}

} // namespace

HoistedWork hoistWeights(std::span<Graph> entries, const Options &options) {
  const bool hasWeights =
      std::ranges::count(entries[0].interface.inputs, InputRole::Weight, &Parameter::role) > 0;
  PreparedTensors prepared;
  for (Graph &graph : entries) {
    if (hasWeights) {
      foldNorms(graph, options);
      storeFixedValues(graph, prepared, options);
      joinSiblings(graph, prepared, options);
      simplify(graph);
    }
    dropDeadInputs(graph);
    if (!graph.interface.entry.empty())
      dropDeadSymbols(graph);
  }
  if (!hasWeights)
    return {};
  HoistedWork work = std::move(prepared).finish();
  for (Graph &graph : entries)
    noteAlignments(graph, work.layout.value());
  return work;
}

} // namespace fusec
