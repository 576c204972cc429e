// Spells a primitive graph with `fusec.` ops.
#include "fusec/Graph/Loops.h"
#include "fusec/Ops/SizeParser.h"
#include "fusec/Transforms/Decompose.h"

#include <algorithm>
#include <cmath>

namespace fusec {
namespace {

Argument word(std::string_view text) { return {std::string(text)}; }

template <typename Range, typename F> Argument listOf(const Range &items, F spell) {
  Argument::List list;
  for (const auto &item : items)
    list.push_back(spell(item));
  return {std::move(list)};
}

std::string toHex(std::string_view bytes) {
  std::string hex;
  for (char byte : bytes)
    hex += fmt::format("{:02x}", uint8_t(byte));
  return hex;
}

OpNode call(const std::string &op, std::vector<Argument> args = {}) {
  return {.op = {"fusec." + op}, .args = std::move(args)};
}

SymbolDecl declare(const Symbol &symbol) {
  SymbolDecl decl{.name = {symbol.name}, .hint = symbol.hint};
  if (symbol.range.min != 0)
    decl.min = symbol.range.min;
  if (symbol.range.max < Interval::infinity)
    decl.max = symbol.range.max;
  if (symbol.multipleOf > 1)
    decl.multipleOf = symbol.multipleOf;
  return decl;
}

class Speller {
public:
  explicit Speller(const Graph &graph)
      : graph(graph), interface(graph.interface), names(graph.nodes.size()) {}

  OpGraph run() {
    choosePrefix();
    if (!interface.name.empty())
      result.name = interface.name;
    for (const Parameter &input : interface.inputs)
      addInput(input);
    for (const Requirement &requirement : interface.requirements)
      result.nodes.push_back(
          call("require", {word(text(requirement.condition)), word(requirement.message)}));
    for (size_t i = 0; i < graph.outputs.size(); ++i)
      addOutput(interface.outputs[i], graph.outputs[i]);
    for (const Assertion &assertion : graph.assertions)
      addAssertion(visit(assertion.condition), assertion.message, assertion.setsStatus);
    addUpdates();
    keepLaunchFields();
    addSymbols();
    return std::move(result);
  }

private:
  /// Values are called `v0, v1, ...`, with as many `v`s as keep clear of the interface's names.
  void choosePrefix() {
    auto avoid = [&](const std::string &name) {
      size_t letters = name.find_first_not_of('v');
      if (letters < name.size() && name.find_first_not_of("0123456789", letters) == name.npos)
        prefix.resize(std::max(prefix.size(), letters + 1), 'v');
    };
    for (const Symbol &symbol : interface.symbols)
      avoid(symbol.name);
    for (const Parameter &input : interface.inputs)
      avoid(input.name);
  }

  std::string text(const Expr &expr) {
    return toString(substitute(expr, [&](const Atom &atom) -> std::optional<Expr> {
      if (atom.kind != AtomKind::Symbol)
        return std::nullopt;
      Symbol symbol = atom.symbol;
      if (symbol.range.min > -Interval::infinity)
        constrained.emplace(symbol.name, symbol);
      symbol.name = quoteName(symbol.name);
      return symbol.name == atom.symbol.name ? std::nullopt : std::optional(Expr::symbol(symbol));
    }));
  }

  Argument size(const Expr &expr) {
    return expr.isConstant() ? Argument{expr.constantTerm()} : word(text(expr));
  }

  Argument sizes(const Shape &shape) {
    return listOf(shape, [&](const Expr &expr) { return size(expr); });
  }

  std::optional<Argument::List> stridesOf(const Parameter &tensor) {
    if (tensor.strides == contiguousStrides(tensor.shape))
      return std::nullopt;
    return std::get<Argument::List>(sizes(tensor.strides).value);
  }

  void addInput(const Parameter &input) {
    InputDecl decl{.name = {input.name}, .type = {std::string(toString(input.type))}};
    decl.role = input.role;
    for (const std::string &alias : input.aliases)
      decl.aliases.push_back({alias});
    if (!input.isHostScalar) {
      decl.shape = std::get<Argument::List>(sizes(input.shape).value);
      decl.strides = stridesOf(input);
    }
    result.inputs.push_back(std::move(decl));
  }

  void addOutput(const Parameter &output, Value value) {
    result.outputs.push_back({{valueFor(output, value)}, Word{output.name}, stridesOf(output)});
  }

  void addAssertion(const std::string &condition, const std::string &message, bool setsStatus) {
    OpNode node = call("assert", {word(condition), word(message)});
    if (setsStatus)
      node.kwargs.push_back({{"sets_status"}, {true}});
    result.nodes.push_back(std::move(node));
  }

  /// Every input is read before any is written.
  void addUpdates() {
    std::vector<OpNode> stores;
    for (const Update &update : graph.updates) {
      const Parameter &input = interface.inputs[update.input];
      stores.push_back(call("store", {word(input.name), word(valueFor(input, update.value))}));
    }
    result.nodes.insert(result.nodes.end(), stores.begin(), stores.end());
  }

  /// The launch takes its seed and status even if the nodes that used them have gone.
  void keepLaunchFields() {
    if (interface.usesRandom && !namedRandomState)
      result.nodes.push_back(call("seed"));
    if (interface.usesStatus && std::ranges::none_of(graph.assertions, &Assertion::setsStatus))
      addAssertion(define(constant(Literal::ofInt(DType::Bool, 1)))[0], "", true);
  }

  void addSymbols() {
    for (const Symbol &symbol : interface.symbols)
      result.symbols.push_back(declare(symbol));
    for (const Parameter &input : interface.inputs)
      if (auto symbol = constrained.find(input.name); symbol != constrained.end())
        result.symbols.push_back(declare(symbol->second));
  }

  std::string valueFor(const Parameter &parameter, Value value) {
    std::string name = visit(value);
    if (!isComplex(parameter.type))
      return name;
    return define({.op = {"view_as_complex"}, .args = {word(name)}})[0];
  }

  std::vector<std::string> define(OpNode node, size_t count = 1) {
    std::vector<std::string> defined;
    while (defined.size() < count)
      node.results.emplace_back(Word{defined.emplace_back(prefix + std::to_string(nextName++))});
    node.unpacks = count > 1;
    result.nodes.push_back(std::move(node));
    return defined;
  }

  /// Adds the nodes that `root` needs, operands first, and returns its name.
  std::string visit(Value root) {
    std::vector<int> pending{root.node};
    while (!pending.empty()) {
      int number = pending.back();
      const Node &node = graph.nodes[number];
      size_t waiting = pending.size();
      for (auto operand = node.operands.rbegin(); operand != node.operands.rend(); ++operand)
        if (names[operand->node].empty())
          pending.push_back(operand->node);
      if (pending.size() > waiting)
        continue;
      pending.pop_back();
      const auto *called = node.as<prim::Call>();
      if (names[number].empty())
        names[number] =
            define(std::visit([&](const auto &primitive) { return spell(primitive, node); },
                              node.primitive),
                   called ? called->results.size() : node.types.size());
    }
    return names[root.node][root.result];
  }

  Argument name(Value value) const { return word(names[value.node][value.result]); }
  Argument nameAll(std::span<const Value> values) const {
    return listOf(values, [&](Value value) { return name(value); });
  }
  static Argument typeOf(const Node &node) { return word(toString(node.types[0])); }

  static OpNode constant(const Literal &literal) {
    Argument type = word(toString(literal.type));
    if (literal.type == DType::Bool)
      return call("constant", {{literal.bits != 0}, type});
    if (isInteger(literal.type))
      return call("constant", {{literal.toInt()}, type});
    std::string digits = toString(literal);
    double number = std::strtod(digits.c_str(), nullptr);
    if (Literal::ofFloat(literal.type, number) == literal)
      return call("constant", {std::isfinite(number) ? Argument{number} : word(digits), type});
    std::string_view bytes(reinterpret_cast<const char *>(&literal.bits), byteSize(literal.type));
    return call("data", {word(toHex(bytes)), {Argument::List()}, type});
  }

  /// Appends a map's coordinates, and the index operands from `firstIndex` on with their extents.
  OpNode withMap(OpNode op, const Coordinates &map, const Node &node, size_t firstIndex) {
    op.args.push_back(listOf(map, [&](const Expr &coordinate) { return word(text(coordinate)); }));
    std::span<const Value> indices = std::span(node.operands).subspan(firstIndex);
    if (indices.empty())
      return op;
    Shape extents(indices.size(), 1);
    for (const Expr &coordinate : map)
      forEachAtom(coordinate, [&](const AtomRef &atom) {
        if (atom->family == dataFamily)
          extents[atom->number] = atom->operands[0];
      });
    op.kwargs = {{{"indices"}, nameAll(indices)}, {{"extents"}, sizes(extents)}};
    return op;
  }

  OpNode spell(const prim::Input &input, const Node &) const {
    return call("input", {word(interface.inputs[input.index].name)});
  }

  OpNode spell(const prim::Host &host, const Node &) {
    if (host.value.kind != HostValue::Kind::Scalar) {
      namedRandomState = true;
      return call(host.value.kind == HostValue::Kind::Seed ? "seed" : "offset");
    }
    const Parameter &input = interface.inputs[host.value.input];
    OpNode read = call("input", {word(input.name)});
    if (!isComplex(input.type))
      return read;
    return call("reindex", {word(define(read)[0]),
                            sizes({}),
                            {Argument::List{word(std::to_string(host.value.part))}}});
  }

  OpNode spell(const prim::Constant &literal, const Node &) const {
    return constant(literal.value);
  }

  OpNode spell(const prim::Data &data, const Node &node) {
    return call("data", {word(toHex(*data.bytes)), sizes(node.shape), typeOf(node)});
  }

  OpNode spell(const prim::Index &index, const Node &node) {
    return call("index", {word(text(index.expr)), sizes(node.shape), typeOf(node)});
  }

  OpNode spell(const prim::Random &random, const Node &node) {
    return call("random", {name(node.operands[0]),
                           name(node.operands[1]),
                           sizes(node.shape),
                           {int64_t(random.stream)}});
  }

  OpNode spell(const prim::Pointwise &pointwise, const Node &node) {
    OpNode op = call(std::string(info(pointwise.op).name),
                     std::get<Argument::List>(nameAll(node.operands).value));
    if (isCast(pointwise.op))
      op.args.push_back(typeOf(node));
    else if (pointwise.accuracy != Accuracy::Full)
      op.kwargs.push_back({{"accuracy"}, word(accuracyNames[int(pointwise.accuracy)])});
    if (std::ranges::any_of(node.operands, [&](Value x) { return graph.shape(x) == node.shape; }))
      return op;
    return call("reindex", {word(define(op)[0]), sizes(node.shape), {Argument::List()}});
  }

  OpNode spell(const prim::Reindex &reindex, const Node &node) {
    OpNode op = withMap(call("reindex", {name(node.operands[0]), sizes(node.shape)}),
                        reindex.source, node, 1);
    if (reindex.isPartial)
      op.kwargs.push_back({{"partial"}, {true}});
    if (reindex.inSlabs)
      op.kwargs.push_back({{"slabs"}, {true}});
    return op;
  }

  OpNode spell(const prim::Reduce &reduce, const Node &node) const {
    return call("reduce", {nameAll(node.operands), word(toString(reduce.combiner)),
                           listOf(reduce.axes, [](int axis) { return Argument{int64_t(axis)}; })});
  }

  OpNode spell(const prim::Scan &scan, const Node &node) const {
    return call("scan",
                {nameAll(node.operands), word(toString(scan.combiner)), {int64_t(scan.axis)}});
  }

  OpNode spell(const prim::ArgSort &sort, const Node &node) const {
    if (sort.isPartial)
      return call("argsort", {name(node.operands[0]), {node.shape.back().constantTerm()}});
    return call("argsort", {name(node.operands[0])});
  }

  OpNode spell(const prim::Scatter &scatter, const Node &node) {
    const std::vector<Value> &x = node.operands;
    OpNode op =
        withMap(call("scatter", {name(x[0]), name(x[1]), name(x[2])}), scatter.target, node, 3);
    if (scatter.combiner)
      op.kwargs.push_back({{"combiner"}, word(toString(*scatter.combiner))});
    return op;
  }

  OpNode spell(const prim::Assembly &assembly, const Node &node) const {
    return call("assembly", {nameAll(node.operands), word(assembly.text),
                             listOf(node.types, [](DType type) { return word(toString(type)); })});
  }

  OpNode spell(const prim::Carried &, const Node &node) const {
    return call("carried", {name(node.operands[0])});
  }

  OpNode spell(const prim::Loop &, const Node &node) const {
    return call("loop", {nameAll(node.operands)});
  }

  OpNode spell(const prim::Item &item, const Node &node) const {
    return call("item", {name(node.operands[0]), {int64_t(item.axis)}});
  }

  OpNode spell(const prim::CountedLoop &loop, const Node &node) {
    const LoopOperands operands(node);
    return call("counted_loop",
                {size(loop.count),
                 nameAll(std::span(node.operands).first(2 * operands.carried.size())),
                 nameAll(operands.items),
                 nameAll(operands.yields),
                 {int64_t(loop.axis)},
                 {loop.isReversed}});
  }

  /// A call is spelled as the op that makes it, which names its results itself.
  OpNode spell(const prim::Call &called, const Node &node) {
    if (const auto *collective = std::get_if<Collective>(&called.callee))
      return spell(*collective, name(node.operands[0]));
    const auto &function = std::get<ExternFunction>(called.callee);
    const auto like = [&](const prim::Call::ResultType &type) {
      const Argument zero = word(define(constant(Literal::ofInt(type.type, 0)))[0]);
      return word(define(call("reindex", {zero, sizes(type.shape), sizes({})}))[0]);
    };
    const auto number = [](double x) {
      return std::isfinite(x) ? Argument{x} : word(toString(Literal::ofFloat(DType::F64, x)));
    };
    return {.op = {"extern_call"},
            .args = {word(function.name), nameAll(node.operands), listOf(called.results, like)},
            .kwargs = {{{"integers"}, sizes(function.integers)},
                       {{"floats"}, listOf(function.floats, number)}}};
  }

  static OpNode spell(const Collective &collective, const Argument &x) {
    const Argument reduction = word(rankReductionNames[int(collective.reduction)]);
    const Argument ranks{int64_t(collective.ranks)}, group = word(collective.group);
    if (collective.kind == Collective::Kind::AllReduce)
      return {.op = {"all_reduce"}, .args = {x, reduction, group}};
    if (collective.kind == Collective::Kind::AllGather)
      return {.op = {"all_gather_into_tensor"}, .args = {x, ranks, group}};
    return {.op = {"reduce_scatter_tensor"}, .args = {x, reduction, ranks, group}};
  }

  OpNode spell(const prim::Result &taken, const Node &node) const {
    const Value source = node.operands[0];
    return graph[source].as<prim::Call>() ? call("input", {name({source.node, taken.index})})
                                          : call("stacked", {name(source), {int64_t(taken.index)}});
  }

  OpNode spell(const prim::Final &, const Node &node) const {
    return call("final", {name(node.operands[0]), name(node.operands[1])});
  }

  const Graph &graph;
  const Interface &interface;
  OpGraph result;
  std::vector<std::vector<std::string>> names; ///< For each node, those of its results.
  std::string prefix = "v";
  int nextName = 0;
  std::map<std::string, Symbol> constrained;
  bool namedRandomState = false;
};

} // namespace

OpGraph toOpGraph(const Graph &graph) { return Speller(graph).run(); }

} // namespace fusec
