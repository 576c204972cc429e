// The reference interpreter: each node becomes whole tensors, which live until their last use.
#include "fusec/Run/Reference.h"

#include "Combining.h"
#include "Positions.h"

#include "fusec/Graph/Loops.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace fusec {
namespace reference {
namespace {

using PhiloxWords = std::array<uint32_t, 4>;

PhiloxWords philox(uint64_t seed, uint64_t counterLow, uint64_t counterHigh) {
  const auto low = [](uint64_t value) { return static_cast<uint32_t>(value); };
  const auto high = [](uint64_t value) { return static_cast<uint32_t>(value >> 32); };
  PhiloxWords words{low(counterLow), high(counterLow), low(counterHigh), high(counterHigh)};
  for (uint32_t round = 0; round < 10; ++round) {
    uint32_t key0 = low(seed) + round * 0x9E3779B9U, key1 = high(seed) + round * 0xBB67AE85U;
    uint64_t product0 = uint64_t{0xD2511F53} * words[0], product1 = uint64_t{0xCD9E8D57} * words[2];
    words = {high(product1) ^ words[1] ^ key0, low(product1), high(product0) ^ words[3] ^ key1,
             low(product0)};
  }
  return words;
}

/// An element of an operand that is 0-d or has its node's shape.
Literal elementOf(const Tensor &operand, int64_t position) {
  return operand.get(operand.shape.empty() ? 0 : position);
}

/// A node's expressions, ready to be evaluated at each of its elements.
class IndexMap {
public:
  IndexMap(std::span<const Expr> exprs, std::span<const Tensor *const> indexOperands,
           const SymbolValues &symbols)
      : indexOperands(indexOperands), symbols(symbols) {
    for (const Expr &expr : exprs)
      bound.push_back(substitute(expr, [&](const Atom &atom) -> std::optional<Expr> {
        if (atom.kind == AtomKind::Symbol)
          return symbols.at(atom.symbol.name);
        return std::nullopt;
      }));
  }

  int64_t value(size_t which, int64_t position, const Extents &coordinates) {
    here = position;
    axes = coordinates.data();
    return evaluate(bound[which], [this](const Atom &atom) { return variable(atom); });
  }

  /// The row-major position that the expressions name, if it lies within `shape`.
  std::optional<int64_t> locate(const Extents &shape, int64_t position,
                                const Extents &coordinates) {
    int64_t located = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      int64_t coordinate = value(axis, position, coordinates);
      if (coordinate < 0 || coordinate >= shape[axis])
        return std::nullopt;
      located = located * shape[axis] + coordinate;
    }
    return located;
  }

private:
  int64_t variable(const Atom &atom) const {
    if (atom.family == axisFamily)
      return axes[atom.number];
    int64_t index = elementOf(*indexOperands[atom.number], here).toInt();
    return std::max<int64_t>(0, std::min(index, evaluate(atom.operands[0], symbols) - 1));
  }

  std::vector<Expr> bound;
  std::span<const Tensor *const> indexOperands;
  const SymbolValues &symbols;
  int64_t here = 0;
  const int64_t *axes = nullptr;
};

/// Computes one node's results from its operands.
class NodeRun {
public:
  NodeRun(const Graph &graph, const Node &node, Operands operands, const RunArguments &arguments,
          Rounding &rounding)
      : graph(graph), node(node), operands(std::move(operands)), arguments(arguments),
        rounding(rounding) {}

  std::vector<Tensor> run() && {
    for (DType type : node.types)
      results.push_back(
          Tensor::zeros(rounding.held(type), extentsOf(node.shape, arguments.symbols)));
    if (!result().bytes.empty())
      std::visit([this](const auto &primitive) { fill(primitive); }, node.primitive);
    return std::move(results);
  }

private:
  Tensor &result() { return results[0]; }

  void fillFrom(const Tensor &source) {
    ensure(source.count() == result().count(), "data has its node's shape");
    if (realType(source.type) == result().type) {
      result().bytes = source.bytes;
      return;
    }
    for (int64_t i = 0, count = source.count(); i < count; ++i)
      result().set(i, rounding.hold(source.get(i)));
  }

  void fill(const prim::Input &input) { fillFrom(arguments.inputs[input.index]); }
  void fill(const prim::Constant &constant) { fillFrom(Tensor::of(constant.value)); }
  void fill(const prim::Data &data) { fillFrom({node.types[0], result().shape, *data.bytes}); }

  void fill(const prim::Host &host) {
    using Kind = HostValue::Kind;
    const HostValue &value = host.value;
    Literal literal{DType::I64, value.kind == Kind::Seed ? arguments.seed : arguments.offset};
    if (value.kind == Kind::Scalar)
      literal = arguments.inputs[value.input].get(value.part);
    fillFrom(Tensor::of(convert(literal, node.types[0])));
  }

  void fill(const prim::Index &index) {
    IndexMap map({&index.expr, 1}, operands, arguments.symbols);
    forEachElement(result().shape, [&](int64_t position, const Extents &coordinates) {
      result().set(position, Literal::ofInt(result().type, map.value(0, position, coordinates)));
    });
  }

  void fill(const prim::Random &random) {
    const uint64_t seed = operands[0]->get(0).bits, offset = operands[1]->get(0).bits;
    const uint64_t first = static_cast<uint64_t>(random.stream) << 44;
    PhiloxWords words{};
    for (int64_t i = 0, count = result().count(); i < count; ++i) {
      if (i % 4 == 0)
        words = philox(seed, first + i / 4, offset);
      result().set(i, {DType::I32, words[i % 4]});
    }
  }

  void fill(const prim::Pointwise &operation) {
    const DType from = graph.type(node.operands.back()), to = node.types[0];
    std::array<Literal, 3> storage;
    const std::span<Literal> elements(storage.data(), operands.size());
    for (int64_t i = 0, count = result().count(); i < count; ++i) {
      for (size_t k = 0; k < elements.size(); ++k)
        elements[k] = elementOf(*operands[k], i);
      result().set(i, rounding.apply(operation, from, to, elements));
    }
  }

  /// An empty source has no element for a clamped index to name, and an assertion reports that.
  void fill(const prim::Reindex &reindex) {
    const Tensor &source = *operands[0];
    const Literal poison = convert(Literal::ofFloat(DType::F64, std::nan("")), source.type);
    IndexMap map(reindex.source, std::span(operands).subspan(1), arguments.symbols);
    forEachElement(result().shape, [&](int64_t position, const Extents &coordinates) {
      std::optional<int64_t> located = map.locate(source.shape, position, coordinates);
      ensure(located || reindex.isPartial || source.bytes.empty(), "a view stays in its source");
      result().set(position, located ? source.get(*located) : poison);
    });
  }

  void fill(const prim::Reduce &reduction) {
    if (!rounding.roundsFactors(graph, node))
      return reduce(reduction, operands, results, rounding);
    const Tensor terms = rounding.withRoundedFactors(*operands[0]);
    reduce(reduction, {&terms}, results, rounding);
  }
  void fill(const prim::Scan &prefix) { scan(prefix, operands, results, rounding); }
  void fill(const prim::ArgSort &) { argSort(*operands[0], result()); }

  void fill(const prim::Scatter &scatter) {
    const Tensor &updates = *operands[1], &mask = *operands[2];
    result().bytes = operands[0]->bytes;
    IndexMap map(scatter.target, std::span(operands).subspan(3), arguments.symbols);
    std::vector<std::pair<int64_t, Literal>> writes;
    forEachElement(updates.shape, [&](int64_t position, const Extents &coordinates) {
      if (elementOf(mask, position).bits == 0)
        return;
      std::optional<int64_t> located = map.locate(result().shape, position, coordinates);
      if (!located)
        bug("a scatter leaves its base");
      writes.emplace_back(*located, updates.get(position));
    });
    if (scatter.combiner)
      return accumulate(*scatter.combiner, writes);
    for (const auto &[target, update] : writes)
      result().set(target, update);
  }

  void fill(const prim::Assembly &) const {
    fail(graph.origins[node.origin].loc, "inline_asm_elementwise: only a GPU can run PTX");
  }

  /// Only the initial value. `Interpreter::carryOver` replaces it after each round.
  void fill(const prim::Carried &) { result() = *operands[0]; }
  void fill(const prim::Loop &) {}
  void fill(const prim::Item &) {}
  void fill(const prim::CountedLoop &) {}
  void fill(const prim::Final &) { result() = *operands[1]; }
  void fill(const prim::Result &) {}

  void fill(const prim::Call &) const {
    bug("the interpreter was given {}", graph.origins[node.origin].op);
  }

  /// A narrow float rounds after each update, as it does under atomics.
  void accumulate(Combiner combiner, const std::vector<std::pair<int64_t, Literal>> &writes) {
    const DType type = isNarrowFloat(result().type) ? DType::F32 : result().type;
    Merger merge(combiner, {&type, 1});
    for (int64_t turn : rounding.order(std::ssize(writes))) {
      const int64_t target = writes[turn].first;
      Literal total = convert(result().get(target), type);
      Literal update = convert(writes[turn].second, type);
      merge(&total, &update, &total);
      result().set(target, convert(total, result().type));
    }
  }

  const Graph &graph;
  const Node &node;
  const Operands operands;
  const RunArguments &arguments;
  Rounding &rounding;
  std::vector<Tensor> results;
};

constexpr int unused = -1;

/// Calls `visit(place in whole, place in part, bytes)` for each contiguous run of `part`, which is
/// `whole` at `index` along `axis`.
template <typename Visit>
void forEachRun(const Tensor &whole, const Tensor &part, int axis, int64_t index, Visit visit) {
  size_t bytes = byteSize(whole.type);
  for (int64_t extent : std::span(whole.shape).subspan(axis + 1))
    bytes *= extent;
  for (size_t start = 0; start < part.bytes.size(); start += bytes)
    visit(start * whole.shape[axis] + index * bytes, start, bytes);
}

/// For each node, the last one that needs it; the count of nodes for what must outlive them all.
std::vector<int> lastUses(const Graph &graph) {
  const int end = static_cast<int>(graph.nodes.size());
  std::vector<int> last(end, unused);
  for (Value output : graph.outputs)
    last[output.node] = end;
  for (const Update &update : graph.updates)
    last[update.value.node] = end;
  for (const Assertion &assertion : graph.assertions)
    last[assertion.condition.node] = end;
  for (int user = end - 1; user >= 0; --user)
    if (last[user] != unused)
      for (Value operand : graph.nodes[user].operands)
        last[operand.node] = std::max(last[operand.node], user);
  return last;
}

class Interpreter {
public:
  Interpreter(const Graph &graph, const RunArguments &arguments, const Arithmetic &arithmetic)
      : graph(graph), arguments(arguments), rounding(arithmetic), last(lastUses(graph)),
        values(graph.nodes.size()), hasLoops(std::ranges::any_of(graph.nodes, isLoop)) {
    const std::vector<int> loopOf = enclosingLoops(graph);
    for (int index = 0; index < std::ssize(graph.nodes); ++index)
      if (last[index] != unused && !graph.nodes[index].as<prim::Carried>() &&
          !graph.nodes[index].as<prim::Item>())
        bodies[loopOf[index]].push_back(index);
    runBody(outsideLoops);
  }

  const Tensor &operator()(Value value) const { return values[value.node][value.result]; }

private:
  void compute(int index) {
    const Node &node = graph.nodes[index];
    Operands operands;
    for (Value operand : node.operands)
      operands.push_back(&(*this)(operand));
    values[index] = NodeRun(graph, node, std::move(operands), arguments, rounding).run();
  }

  void runBody(int loop) {
    for (int index : bodies[loop]) {
      const Node &node = graph.nodes[index];
      if (node.as<prim::Loop>())
        runWhileLoop(index);
      else if (node.as<prim::CountedLoop>())
        runCountedLoop(index);
      else if (const auto *result = node.as<prim::Result>())
        values[index] = {values[node.operands[0].node][result->index]};
      else
        compute(index);
      // A later round may need any tensor again.
      for (Value operand : node.operands)
        if (last[operand.node] == index && !hasLoops)
          values[operand.node].clear();
    }
  }

  void carryOver(const LoopOperands &loop) {
    std::vector<Tensor> next;
    for (Value value : loop.next)
      next.push_back((*this)(value));
    for (size_t i = 0; i < next.size(); ++i)
      values[loop.carried[i].node][0] = std::move(next[i]);
  }

  void runWhileLoop(int index) {
    const LoopOperands loop(graph.nodes[index]);
    for (Value carried : loop.carried)
      compute(carried.node);
    while ((*this)(loop.carried[0]).get(0).bits != 0) {
      runBody(index);
      carryOver(loop);
    }
    values[index].resize(1);
  }

  void takeItem(Value item, int64_t position) {
    const Tensor &sequence = (*this)(graph[item].operands[0]);
    Tensor &taken = values[item.node][0];
    forEachRun(sequence, taken, graph[item].as<prim::Item>()->axis, position,
               [&](size_t from, size_t to, size_t bytes) {
                 taken.bytes.replace(to, bytes, sequence.bytes, from, bytes);
               });
  }

  /// The loop's own tensors are its stacked yields.
  void runCountedLoop(int index) {
    const auto &counted = *graph.nodes[index].as<prim::CountedLoop>();
    const LoopOperands loop(graph.nodes[index]);
    for (std::span<const Value> starts : {std::span(loop.carried), loop.items})
      for (Value start : starts)
        compute(start.node);
    std::vector<Tensor> stacked;
    for (Value yielded : loop.yields)
      stacked.push_back(
          Tensor::zeros(rounding.held(graph.type(yielded)),
                        extentsOf(stackedShape(counted, graph.shape(yielded)), arguments.symbols)));
    const int64_t count = evaluate(counted.count, arguments.symbols);
    for (int64_t round = 0; round < count; ++round) {
      const int64_t position = counted.isReversed ? count - 1 - round : round;
      for (Value item : loop.items)
        takeItem(item, position);
      runBody(index);
      for (size_t i = 0; i < stacked.size(); ++i) {
        const Tensor &yielded = (*this)(loop.yields[i]);
        forEachRun(stacked[i], yielded, counted.axis, position,
                   [&](size_t to, size_t from, size_t bytes) {
                     stacked[i].bytes.replace(to, bytes, yielded.bytes, from, bytes);
                   });
      }
      carryOver(loop);
    }
    values[index] = std::move(stacked);
    values[index].emplace_back(); // A final value names the loop's first result.
  }

  const Graph &graph;
  const RunArguments &arguments;
  Rounding rounding;
  const std::vector<int> last;
  std::map<int, std::vector<int>> bodies;
  std::vector<std::vector<Tensor>> values;
  const bool hasLoops;
};

/// Undoes `realView`.
Tensor asParameter(Tensor tensor, const Parameter &parameter) {
  if (isComplex(parameter.type)) {
    tensor.type = tensor.type == DType::F32 ? DType::C64 : DType::C128;
    tensor.shape.pop_back();
  }
  return tensor;
}

} // namespace
} // namespace reference

Outcome interpret(const Graph &graph, const RunArguments &arguments, const Arithmetic &arithmetic) {
  using namespace reference;
  const Interpreter tensor(graph, arguments, arithmetic);
  Outcome results;
  for (const Assertion &assertion : graph.assertions) {
    if (tensor(assertion.condition).bytes.find('\0') == std::string::npos)
      continue;
    if (!assertion.setsStatus)
      fail({}, "a device-side assertion failed: {}", assertion.message);
    results.statusSet = true;
  }
  const Interface &interface = graph.interface;
  for (size_t i = 0; i < graph.outputs.size(); ++i)
    results.outputs.push_back(asParameter(tensor(graph.outputs[i]), interface.outputs[i]));
  for (const auto &[input, value] : graph.updates)
    results.updatedInputs[input] = asParameter(tensor(value), interface.inputs[input]);
  return results;
}

} // namespace fusec
