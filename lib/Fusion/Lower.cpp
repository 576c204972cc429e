// From the primitive graph to one nest for each value that is stored.
#include "fusec/Fusion/Passes.h"

#include "EqualSizes.h"
#include "Inliner.h"
#include "Layouts.h"
#include "Realize.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/Hazards.h"
#include "fusec/Fusion/Matmul.h"
#include "fusec/Graph/Loops.h"

#include <algorithm>

namespace fusec {
namespace {

using Role = NestTensor::Role;

NestTensor tensorOf(const Parameter &declared, Role role, int index) {
  Parameter parameter = realView(declared);
  return {parameter.name, parameter.type, parameter.shape, parameter.strides, role, index};
}

bool isEmpty(const Shape &shape) { return std::ranges::count(shape, Expr(0)) > 0; }

class Lowering {
public:
  Lowering(const Graph &original, const Options &options)
      : graph(withEqualSizesUnified(original)), options(options),
        realized(chooseRealized(graph, options)), layouts(chooseLayouts(graph, options)),
        loopOf(enclosingLoops(graph)) {
    program.interface = original.interface;
    program.origins = original.origins;
  }

  NestProgram run() && {
    // Inputs are the first tensors, so an input's index is also its tensor's.
    for (const Parameter &input : graph.interface.inputs)
      addTensor(tensorOf(input, Role::Input, static_cast<int>(program.tensors.size())));
    collectResults();
    for (int number = 0; number < static_cast<int>(graph.nodes.size()); ++number) {
      bodies[loopOf[number]].push_back(number);
      if (graph.nodes[number].as<prim::Result>())
        resultNodes.emplace(graph.nodes[number].operands[0].node, number);
    }
    lowerBody(outsideLoops);
    for (const Assertion &assertion : graph.assertions)
      lowerAssertion(assertion);
    return std::move(program);
  }

private:
  void lowerBody(int loop) {
    for (int number : bodies[loop]) {
      if (realized[number])
        lowerNode(number);
      for (auto [result, end] = copiedResults.equal_range(number); result != end; ++result)
        addCopy(result->second.first, result->second.second);
    }
  }

  /// Each carried value has a tensor, which the end of a round updates as it would an input.
  void lowerLoop(int number) {
    const std::vector<Value> &pairs = graph.nodes[number].operands;
    for (size_t i = 0; i < pairs.size(); i += 2) {
      NestTensor carried = temporary(pairs[i]);
      carried.role = Role::Carried;
      int tensor = addCopy(graph[pairs[i]].operands[0], carried);
      stored[pairs[i]] = tensor;
    }
    const int firstStage = ++stage;
    lowerBody(number);
    for (size_t i = 0; i < pairs.size(); i += 2) {
      NestTensor next = temporary(pairs[i]);
      next.name += ".next";
      next.role = Role::Update;
      next.overwrites = stored.at(pairs[i]);
      addCopy(pairs[i + 1], next);
    }
    program.loops.push_back({firstStage, stage++, stored.at(pairs[0])});
  }

  /// The body's nests see only subviews, which move from round to round. A carried value takes
  /// turns in the halves of a tensor, so that a round never overwrites what it reads.
  void lowerCountedLoop(int number) {
    const auto &loop = *graph.nodes[number].as<prim::CountedLoop>();
    const LoopOperands operands(graph.nodes[number]);
    const std::string counter = fmt::format("$round{}", number);
    const Expr round = Expr::symbol({counter});
    const Expr index = loop.isReversed ? loop.count - 1 - round : round;

    std::vector<int> halves;
    for (Value carried : operands.carried) {
      halves.push_back(addTensor(twoOf(temporary(carried))));
      addCopy(graph[carried].operands[0], subview(halves.back(), 0, 0, ".first"));
      stored[carried] = addTensor(subview(halves.back(), 0, mod(round, 2), ".now"));
    }
    for (Value item : operands.items) {
      const int sequence = pin(graph[item].operands[0], false);
      stored[item] =
          addTensor(subview(sequence, graph[item].as<prim::Item>()->axis, index, ".item"));
    }
    const int firstStage = ++stage;
    lowerBody(number);
    for (size_t i = 0; i < halves.size(); ++i)
      addCopy(operands.next[i], subview(halves[i], 0, mod(round + 1, 2), ".next"));
    for (auto [user, end] = resultNodes.equal_range(number); user != end; ++user) {
      const Value stacked{user->second};
      stored[stacked] = addTensor(homeOf(stacked));
      addCopy(operands.yields[graph[stacked].as<prim::Result>()->index],
              subview(stored.at(stacked), loop.axis, index, ".item"));
    }
    program.loops.push_back({firstStage, stage++, -1, counter, loop.count});
    for (size_t i = 0; i < halves.size(); ++i)
      stored[operands.carried[i]] = addTensor(subview(halves[i], 0, mod(loop.count, 2), ".last"));
  }

  void lowerCall(int number) {
    const Node &node = graph.nodes[number];
    const auto &call = *node.as<prim::Call>();
    NestCall made{.callee = call.callee, .results = std::vector(call.results.size(), -1)};
    for (Value operand : node.operands)
      made.operands.push_back(pin(operand, true));
    for (auto [user, end] = resultNodes.equal_range(number); user != end; ++user) {
      int &tensor = made.results[graph.nodes[user->second].as<prim::Result>()->index];
      stored[{user->second}] = tensor = tensor >= 0 ? tensor : addTensor(homeOf({user->second}));
    }
    for (size_t i = 0; i < made.results.size(); ++i)
      if (const auto &[type, shape] = call.results[i]; made.results[i] < 0)
        made.results[i] = addTensor({fmt::format("unused.{}.{}", number, i), type, shape,
                                     contiguousStrides(shape), Role::Pinned});
    made.stage = ++stage;
    program.calls.push_back(std::move(made));
  }

  /// A tensor that holds `value`, and that neither fusion removes nor an update overwrites.
  int pin(Value value, bool mustBeContiguous) {
    if (auto found = stored.find(value); found != stored.end()) {
      const NestTensor &tensor = program.tensors[found->second];
      const bool lasts = tensor.role == Role::Input
                             ? !graph.interface.inputs[tensor.index].isUpdated
                             : tensor.role == Role::Pinned || tensor.role == Role::Subview ||
                                   tensor.role == Role::Output || tensor.role == Role::Constant;
      if (lasts && (!mustBeContiguous || tensor.strides == contiguousStrides(tensor.shape)))
        return found->second;
    }
    NestTensor copy = temporary(value);
    copy.name += ".pinned";
    copy.role = Role::Pinned;
    return addCopy(value, copy);
  }

  /// A contiguous tensor for a `prim::Result`. It is the graph's output itself where that saves a
  /// copy.
  NestTensor homeOf(Value value) {
    NestTensor home = temporary(value);
    home.role = Role::Pinned;
    for (auto [result, end] = copiedResults.equal_range(value.node); result != end; ++result)
      if (const NestTensor &output = result->second.second;
          output.role == Role::Output && output.strides == home.strides) {
        home = output;
        copiedResults.erase(result);
        break;
      }
    return home;
  }

  /// Two copies of the tensor along a new first axis, padded so that both are equally aligned.
  static NestTensor twoOf(NestTensor tensor) {
    constexpr int alignment = 256;
    tensor.strides.insert(tensor.strides.begin(),
                          ceilDiv(product(tensor.shape), alignment) * alignment);
    tensor.shape.insert(tensor.shape.begin(), 2);
    tensor.role = Role::Pinned;
    return tensor;
  }

  NestTensor subview(int parent, int axis, const Expr &index, const char *suffix) const {
    const NestTensor &whole = program.tensors[parent];
    NestTensor part{whole.name + suffix, whole.type, whole.shape, whole.strides, Role::Subview};
    part.parent = parent;
    part.start = index * whole.strides[axis];
    part.shape.erase(part.shape.begin() + axis);
    part.strides.erase(part.strides.begin() + axis);
    return part;
  }

  void append(Nest nest) {
    nest.stage = stage;
    program.nests.push_back(std::move(nest));
  }

  /// A scatter writes straight into its result's memory, and so do the scatters below it.
  void collectResults() {
    auto collect = [&](Value value, const NestTensor &result) {
      if (!graph[value].as<prim::Scatter>() || !destinations.emplace(value.node, result).second)
        copiedResults.emplace(value.node, std::pair(value, result));
    };
    for (const Update &update : graph.updates) {
      NestTensor result =
          tensorOf(graph.interface.inputs[update.input], Role::Update, update.input);
      result.name += ".new";
      result.overwrites = update.input;
      collect(update.value, result);
    }
    for (int index = 0; index < static_cast<int>(graph.outputs.size()); ++index)
      collect(graph.outputs[index], tensorOf(graph.interface.outputs[index], Role::Output, index));

    for (int number = static_cast<int>(graph.nodes.size()); number-- > 0;) {
      if (!graph.nodes[number].as<prim::Scatter>())
        continue;
      NestTensor earlier = destinations.emplace(number, temporary({number})).first->second;
      Value base = graph.nodes[number].operands[0];
      earlier.role = Role::Temporary;
      earlier.name = temporary(base).name;
      if (graph[base].as<prim::Scatter>() && loopOf[base.node] == loopOf[number] &&
          destinations.emplace(base.node, earlier).second)
        continuesBase.insert(number);
    }
  }

  int addTensor(NestTensor tensor) {
    program.tensors.push_back(std::move(tensor));
    return static_cast<int>(program.tensors.size()) - 1;
  }

  NestTensor temporary(Value value) const {
    const Node &node = graph[value];
    std::string owner = node.origin >= 0 ? graph.origins[node.origin].result : "";
    return {fmt::format("{}.{}", owner.empty() ? "t" : owner, value.node) +
                (value.result > 0 ? fmt::format(".{}", value.result) : ""),
            graph.type(value), node.shape, contiguousStrides(node.shape)};
  }

  /// A temporary for a value that `nest` computes along its first axes. Unless the value's
  /// `LayoutWish` says otherwise, its axes are in the order of the nest's loads, so that the nest
  /// transposes nothing.
  NestTensor laidOutTemporary(Value value, const std::function<Nest()> &nest) const {
    NestTensor tensor = temporary(value);
    tensor.inSlabs = isInSlabs(graph[value]);
    const LayoutWish &wish = layouts[value.node];
    if (tensor.shape.size() < 2)
      return tensor;
    std::vector<int> order =
        wish.order ? *wish.order
                   : wish.appliedTo(orderOfLoads(nest(), tensor.shape.size(), program.tensors));
    std::ranges::stable_partition(order, [&](int axis) { return axis != wish.innermost; });
    tensor.strides = denseStrides(tensor.shape, order);
    return tensor;
  }

  NestTensor laidOutTemporary(Value value) const {
    return laidOutTemporary(value, [&] {
      Inliner inliner = start(graph.shape(value));
      inliner.element(value, axisIndices(graph.shape(value)));
      return inliner.builder.peek();
    });
  }

  Inliner start(const Shape &extents) const { return {graph, program.tensors, stored, extents}; }
  static Nest finish(Inliner &inliner) {
    return normalizeAxes(std::move(inliner.builder).finish());
  }

  /// Stores `value` at every point of the tensor, whose axes are the nest's first.
  void store(Inliner &inliner, Value value, int tensor) const {
    const NestTensor &target = program.tensors[tensor];
    // Whoever loads the value sees it rounded, and must still do so once fused with it.
    NestOp op = inliner.builder.peek()[value];
    if (const auto *compute = op.as<nest::Compute>(); compute && compute->op == ScalarOp::Narrow)
      value = inliner.builder.compute(ScalarOp::Convert, target.type, op.operands);
    inliner.builder.addSink({.value = value,
                             .axes = only(target.shape.size()) - 1,
                             .tensor = tensor,
                             .offset = dot(axisIndices(target.shape), target.strides)});
  }

  /// Adds the nest that `build` makes. If it would overwrite what it reads, its operands are first
  /// copied to temporaries.
  void addNest(std::span<const Value> operands, const std::function<Nest()> &build) {
    Nest nest = build();
    if (hasInPlaceHazard(nest, program.tensors)) {
      std::map<Value, int> before = stored;
      for (Value operand : operands)
        if (!graph[operand].as<prim::Constant>())
          stored[operand] = addCopy(operand, temporary(operand));
      nest = build();
      stored = std::move(before);
    }
    append(std::move(nest));
  }

  int addCopy(Value value, const NestTensor &target) {
    int tensor = addTensor(target);
    if (!isEmpty(target.shape)) {
      addNest({&value, 1}, [&] {
        Inliner inliner = start(target.shape);
        store(inliner, inliner.element(value, axisIndices(target.shape)), tensor);
        return finish(inliner);
      });
    }
    return tensor;
  }

  void lowerNode(int number) {
    const Node &node = graph.nodes[number];
    if (const auto *input = node.as<prim::Input>()) {
      stored[{number}] = input->index;
    } else if (const auto *data = node.as<prim::Data>()) {
      NestTensor constant = temporary({number});
      constant.role = Role::Constant;
      constant.bytes = data->bytes;
      stored[{number}] = addTensor(constant);
    } else if (isEmpty(node.shape) || node.as<prim::Carried>() || node.as<prim::Item>() ||
               node.as<prim::Result>()) {
      return;
    } else if (node.as<prim::Loop>()) {
      lowerLoop(number);
    } else if (node.as<prim::CountedLoop>()) {
      lowerCountedLoop(number);
    } else if (node.as<prim::Call>()) {
      lowerCall(number);
    } else if (node.as<prim::Final>()) {
      stored[{number}] = stored.at(node.operands[1]);
    } else if (node.as<prim::Scatter>()) {
      lowerScatter(number);
    } else if (const auto *sort = node.as<prim::ArgSort>(); sort && sort->isPartial) {
      lowerPartialSort(number);
    } else if (sort || node.as<prim::Scan>() ||
               (node.as<prim::Reduce>() && !unrolledLength(graph, node))) {
      lowerCombining(number);
    } else {
      for (Value result : resultsOf({number}, node.types.size())) {
        int tensor = addCopy(result, laidOutTemporary(result));
        stored[result] = tensor;
      }
    }
  }

  void lowerCombining(int number) {
    const Node &node = graph.nodes[number];
    const auto *reduce = node.as<prim::Reduce>();
    Shape extents = node.shape;
    if (reduce)
      std::ranges::copy(reducedExtents(graph, node), std::back_inserter(extents));
    Inliner inliner = start(extents);
    inliner.noteOrigin(node);
    Coordinates at = axisIndices(extents);
    NestOp op{{}, {}, node.types};
    if (reduce) {
      auto rowEnd = at.begin() + std::ssize(node.shape);
      std::optional<GraphProduct> product = findProduct(graph, node, options);
      op.kind = nest::Reduce{.combiner = reduce->combiner,
                             .over = only(extents.size()) - only(node.shape.size()),
                             .factorType = product ? product->factorType : std::nullopt};
      at = reducedCoordinates(*reduce, {at.begin(), rowEnd}, {rowEnd, at.end()});
    } else {
      const auto *scan = node.as<prim::Scan>();
      size_t axis = scan ? scan->axis : extents.size() - 1;
      op.kind =
          nest::Sweep{scan ? std::optional(scan->combiner) : std::nullopt, only(axis), at[axis]};
    }
    op.operands = inliner.elements(node.operands, at);

    std::vector<Value> results = op.operands;
    if (inliner.builder.peek().size(op.combinedAxes()) != 1)
      results = resultsOf(inliner.builder.add(op), node.types.size());
    else if (node.as<prim::ArgSort>())
      results = {inliner.builder.constant(Literal::ofInt(DType::I64, 0))};
    const Nest terms = inliner.builder.peek();
    for (Value result : resultsOf({number}, results.size())) {
      stored[result] = addTensor(laidOutTemporary(result, [&] { return terms; }));
      store(inliner, results[result.result], stored[result]);
    }
    Nest nest = finish(inliner);
    // After inlining, a factor may be the same in all rows. Then this is no matrix product.
    if (hasContraction(nest) && !std::holds_alternative<Matmul>(asMatmul(nest, program.tensors)))
      nest = withoutContractions(std::move(nest));
    append(std::move(nest));
  }

  /// The nest of a whole sort, which stores only the first positions.
  void lowerPartialSort(int number) {
    const Node &node = graph.nodes[number];
    const Shape &extents = graph.shape(node.operands[0]);
    const int kept = static_cast<int>(node.shape.back().constantTerm());
    const int tensor = stored[{number}] = addTensor(temporary({number}));
    Inliner inliner = start(extents);
    NestBuilder &builder = inliner.builder;
    inliner.noteOrigin(node);
    Coordinates at = axisIndices(extents);
    nest::Sweep sort{std::nullopt, only(extents.size() - 1), at.back(), kept};
    Value positions =
        extents.back() == 1
            ? builder.constant(Literal::ofInt(DType::I64, 0))
            : builder.add({sort, {inliner.element(node.operands[0], at)}, {DType::I64}});
    builder.addSink({.value = positions,
                     .axes = builder.peek().allAxes(),
                     .tensor = tensor,
                     .offset = dot(at, program.tensors[tensor].strides),
                     .mask = builder.add({nest::Index{lt(at.back(), kept)}, {}, {DType::Bool}})});
    append(finish(inliner));
  }

  void lowerScatter(int number) {
    const Node &node = graph.nodes[number];
    const auto &scatter = *node.as<prim::Scatter>();
    Value base = node.operands[0];
    NestTensor result = destinations.at(number);
    const Shape &domain = graph.shape(node.operands[1]);

    if (auto old = stored.find(base); continuesBase.contains(number) ||
                                      (old != stored.end() && old->second == result.overwrites)) {
      result.overwrites = old->second;
    } else {
      NestTensor copy = result;
      copy.role = Role::Temporary;
      copy.name += ".base";
      result.overwrites = addCopy(base, copy);
    }
    int tensor = addTensor(result);
    addNest(std::span(node.operands).subspan(1), [&] {
      // An empty scatter keeps a nest, which does nothing, so that its tensor has a writer.
      Inliner inliner = start(isEmpty(domain) ? Shape() : domain);
      inliner.noteOrigin(node);
      Sink sink{.axes = inliner.builder.peek().allAxes(),
                .tensor = tensor,
                .scatters = true,
                .combiner = scatter.combiner};
      Coordinates at = axisIndices(domain);
      sink.value = inliner.element(node.operands[1], at);
      if (isEmpty(domain)) {
        sink.mask = inliner.builder.constant(Literal::ofInt(DType::Bool, 0));
      } else {
        Coordinates target = inliner.apply(scatter.target, std::span(node.operands).subspan(3), at);
        sink.offset = dot(target, result.strides);
        // Indices from data are clamped, but an empty result has no element to clamp them to.
        const Expr isSafe = node.operands.size() > 3 ? gt(product(result.shape), 0) : 1;
        Value hasRoom = inliner.builder.add({nest::Index{isSafe}, {}, {DType::Bool}});
        sink.mask = inliner.builder.compute(ScalarOp::And, DType::Bool,
                                            {inliner.element(node.operands[2], at), hasRoom});
      }
      inliner.builder.addSink(std::move(sink));
      return finish(inliner);
    });
    stored[{number}] = tensor;
  }

  void lowerAssertion(const Assertion &assertion) {
    const Shape &shape = graph.shape(assertion.condition);
    if (isEmpty(shape))
      return;
    Inliner inliner = start(shape);
    Value condition = inliner.element(assertion.condition, axisIndices(shape));
    if (const auto *known = inliner.builder.peek()[condition].as<nest::Constant>();
        known && known->value.bits != 0)
      return;
    inliner.builder.addSink({.value = condition,
                             .axes = inliner.builder.peek().allAxes(),
                             .message = assertion.message,
                             .setsStatus = assertion.setsStatus});
    append(finish(inliner));
  }

  Graph graph;
  const Options &options;
  std::vector<bool> realized;
  std::vector<LayoutWish> layouts;
  std::vector<int> loopOf;
  std::map<int, std::vector<int>> bodies;
  std::multimap<int, int> resultNodes; ///< By their call or loop.
  int stage = 0;
  NestProgram program;
  std::map<Value, int> stored;
  std::multimap<int, std::pair<Value, NestTensor>> copiedResults;
  std::map<int, NestTensor> destinations; ///< Of scatters.
  std::set<int> continuesBase;            ///< Scatters that take over their base scatter's memory.
};

} // namespace

NestProgram lowerToNests(const Graph &graph, const Options &options) {
  return Lowering(graph, options).run();
}

} // namespace fusec
