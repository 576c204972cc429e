// The fixed nodes of all entries go into one graph, which shares equal nodes. Each stored value
// gets its own small preparation, so that loading holds only a few source weights at a time.
#include "Steps.h"

#include <algorithm>
#include <set>

namespace fusec {
namespace {

/// A tensor that several joins want, such as a tied bias, is held once for each up to this size.
constexpr int64_t mostCopiedBytes = 256 << 10;

/// The nodes that `root` needs and that are not yet shared, in ascending order.
std::set<int> unsharedCone(const Graph &graph, int root, const std::map<int, Value> &shared) {
  std::set<int> cone;
  for (std::vector<int> open{root}; !open.empty();) {
    const int number = open.back();
    open.pop_back();
    if (!shared.contains(number) && cone.insert(number).second)
      for (Value operand : graph.nodes[number].operands)
        open.push_back(operand.node);
  }
  return cone;
}

int64_t bytesIn(const Shape &shape, DType type) {
  return (product(shape) * byteSize(type)).constantTerm();
}

Parameter contiguous(std::string name, DType type, Shape shape) {
  Shape strides = contiguousStrides(shape);
  return {std::move(name), type, std::move(shape), std::move(strides)};
}

bool computeAlike(const Graph &a, const Graph &b) {
  const auto parts = [](const Node &node) {
    return std::tie(node.primitive, node.operands, node.shape, node.types);
  };
  return a.outputs == b.outputs && std::ranges::equal(a.nodes, b.nodes, {}, parts, parts);
}

} // namespace

Value PreparedTensors::share(const Graph &graph, Value value, std::map<int, Value> &shared) {
  const auto twin = [&](Value own) { return Value{shared.at(own.node).node, own.result}; };
  for (int number : unsharedCone(graph, value.node, shared)) {
    Node node = graph.nodes[number];
    std::ranges::transform(node.operands, node.operands.begin(), twin);
    if (auto *input = std::get_if<prim::Input>(&node.primitive)) {
      const Parameter &weight = graph.interface.inputs[input->index];
      const auto [entry, isNew] = declaredNumbers.emplace(weight.name, declared.size());
      if (isNew)
        declared.push_back(weight);
      input->index = entry->second;
    } else if (auto *data = std::get_if<prim::Data>(&node.primitive)) {
      data->bytes = literals.emplace(*data->bytes, data->bytes).first->second;
    } else if (auto *cast = std::get_if<prim::Pointwise>(&node.primitive);
               cast && cast->op == ScalarOp::Narrow) {
      cast->op = ScalarOp::Convert;
    }
    shared[number] = nodes.add(std::move(node));
  }
  return twin(value);
}

int PreparedTensors::weightNumber(int number) {
  const auto [entry, isNew] = weightNumbers.emplace(number, layout.weights.size());
  if (isNew)
    layout.weights.push_back(declared[number]);
  return entry->second;
}

int PreparedTensors::addTensor(std::string name, int64_t bytes) {
  if (const int count = ++nameCounts[name]; count > 1)
    name += fmt::format(".{}", count);
  layout.tensors.push_back({std::move(name), bytes});
  return static_cast<int>(layout.tensors.size()) - 1;
}

void PreparedTensors::addPreparation(PreparedTensor &tensor, Value result, const Graph &entry) {
  Graph graph;
  std::map<int, int> numbers;
  // In the order of first use, which unlike that of `nodes` is the same for equal layers.
  for (std::vector<int> path{result.node}; !path.empty();) {
    Node node = nodes[{path.back()}];
    const auto waiting = std::ranges::find_if(
        node.operands, [&](Value operand) { return !numbers.contains(operand.node); });
    if (waiting != node.operands.end()) {
      path.push_back(waiting->node);
      continue;
    }
    for (Value &operand : node.operands)
      operand.node = numbers.at(operand.node);
    if (auto *input = std::get_if<prim::Input>(&node.primitive)) {
      tensor.sources.push_back(weightNumber(input->index));
      input->index = static_cast<int>(graph.interface.inputs.size());
      graph.interface.inputs.push_back(
          contiguous(fmt::format("source_{}", input->index), node.types[0], node.shape));
    }
    numbers[path.back()] = static_cast<int>(graph.nodes.size());
    graph.nodes.push_back(std::move(node));
    path.pop_back();
  }
  graph.outputs = {{numbers.at(result.node), result.result}};

  const auto same = std::ranges::find_if(
      preparations, [&](const Graph &other) { return computeAlike(graph, other); });
  tensor.preparation = static_cast<int>(same - preparations.begin());
  if (same != preparations.end())
    return;
  graph.interface.name = entry.interface.name;
  graph.interface.entry = fmt::format("prepare_{}", tensor.preparation);
  graph.interface.outputs = {contiguous("prepared", nodes.type(result), nodes[result].shape)};
  graph.origins = entry.origins;
  preparations.push_back(std::move(graph));
}

Parameter PreparedTensors::prepare(Value value, const Graph &entry) {
  const Node &node = nodes[value];
  const int64_t bytes = bytesIn(node.shape, nodes.type(value));
  const auto [known, isNew] = tensorNumbers.emplace(value, layout.tensors.size());
  if (const auto *input = node.as<prim::Input>(); isNew && input) {
    layout.tensors[addTensor(declared[input->index].name, bytes)].weight =
        weightNumber(input->index);
  } else if (isNew) {
    PreparedTensor made;
    addPreparation(made, value, entry);
    const auto largest = std::ranges::max_element(made.sources, {}, [&](int weight) {
      return bytesIn(layout.weights[weight].shape, layout.weights[weight].type);
    });
    PreparedTensor &tensor = layout.tensors[addTensor(
        made.sources.empty() ? "prepared.table" : layout.weights[*largest].name + ".prepared",
        bytes)];
    tensor.preparation = made.preparation;
    tensor.sources = std::move(made.sources);
  }
  return inputFor(known->second, nodes.type(value), node.shape);
}

std::optional<int> PreparedTensors::join(const std::vector<std::pair<int, int64_t>> &parts,
                                         int64_t bytes) {
  if (const auto known = joins.find(parts); known != joins.end())
    return layout.tensors[known->second].bytes == bytes ? std::optional(known->second)
                                                        : std::nullopt;
  std::set<int> distinct;
  for (const auto &[part, offset] : parts)
    if ((layout.tensors[part].parent >= 0 || !distinct.insert(part).second) &&
        layout.tensors[part].bytes > mostCopiedBytes)
      return std::nullopt;
  const int whole = addTensor(layout.tensors[parts.front().first].name + ".joined", bytes);
  for (auto [part, offset] : parts) {
    if (PreparedTensor copy = layout.tensors[part]; copy.parent >= 0) {
      part = addTensor(copy.name, copy.bytes);
      copy.name = layout.tensors[part].name;
      layout.tensors[part] = std::move(copy);
    }
    layout.tensors[part].parent = whole;
    layout.tensors[part].offset = offset;
  }
  return joins[parts] = whole;
}

Parameter PreparedTensors::inputFor(int tensor, DType type, Shape shape) const {
  Parameter input = contiguous(layout.tensors[tensor].name, type, std::move(shape));
  input.role = InputRole::Weight;
  input.prepared = tensor;
  return input;
}

} // namespace fusec
