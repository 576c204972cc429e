// The tracer: reads an op graph's inputs, runs its ops in order, and collects what they leave.
#include "fusec/Transforms/Decompose.h"

#include "Roles.h"
#include "Scope.h"
#include "fusec/Graph/Loops.h"
#include "fusec/Ops/Bind.h"
#include "fusec/Ops/Memory.h"
#include "fusec/Support/Suggest.h"

#include <algorithm>

namespace fusec {
namespace {

constexpr size_t maxSubgraphDepth = 32;
constexpr size_t maxInlinedNodes = 100'000;

Arg toArg(const Argument &argument) {
  Arg arg = std::visit(
      []<typename T>(const T &value) -> Arg {
        if constexpr (std::is_same_v<T, std::monostate>) {
          return {};
        } else if constexpr (std::is_same_v<T, Argument::List>) {
          Arg list;
          auto &items = list.value.emplace<Arg::List>();
          for (const Argument &item : value)
            items.push_back(toArg(item));
          return list;
        } else if constexpr (std::is_same_v<T, std::string>) {
          return value;
        } else {
          return Val(value);
        }
      },
      argument.value);
  arg.loc = argument.loc;
  return arg;
}

DType typeNamed(const Word &name) {
  if (std::optional<DType> type = parseDType(name.text))
    return *type;
  std::vector<std::string_view> known;
  for (int type = 0; type <= int(DType::C128); ++type)
    known.push_back(toString(DType(type)));
  fail(name.loc, "unknown dtype '{}'{}", name.text, didYouMean(name.text, known));
}

void checkRank(size_t rank, SourceLoc loc) {
  constexpr size_t maxRank = 64;
  if (rank > maxRank)
    fail(loc, "a tensor has at most {} axes, not {}", maxRank, rank);
}

/// Gives `loc` to errors that have no place of their own, such as a size's overflow.
template <typename F> void at(SourceLoc loc, F action) {
  try {
    action();
  } catch (Error &error) {
    if (!error.loc)
      error.loc = loc;
    throw;
  }
}

class Tracer {
public:
  Tracer(Trace &trace, const OpGraph &graph, const SymbolValues &defines)
      : trace(trace), builder(trace.builder), graph(graph), scope(trace, graph, defines) {
    trace.sizeNamed = [this](const std::string &name, SourceLoc loc) {
      return scope.sizeNamed(name, loc, false);
    };
    trace.runSubgraph = std::bind_front(&Tracer::runSubgraph, this);
    for (const SubgraphDecl &subgraph : graph.subgraphs)
      subgraphs.emplace(subgraph.name.text, &subgraph);
  }

  void run(DefineUses &defined) {
    builder.interface().name = graph.name.value_or("");
    addInputs();
    for (const OpNode &node : graph.nodes)
      at(node.op.loc, [&] { addNode(node); });
    addOutputs();
    addUpdates();
    scope.noteDefines(defined);
  }

private:
  void addInputs() {
    for (const InputDecl &decl : graph.inputs)
      builder.interface().inputs.push_back({.name = decl.name.text,
                                            .type = typeNamed(decl.type),
                                            .isHostScalar = !decl.shape,
                                            .loc = decl.name.loc});
    // Host scalars come first, since any shape may name one.
    inputs.resize(graph.inputs.size());
    for (int i = 0; i < int(inputs.size()); ++i)
      if (!graph.inputs[i].shape)
        addHostScalar(i);
    for (int i = 0; i < int(inputs.size()); ++i)
      if (graph.inputs[i].shape)
        at(graph.inputs[i].name.loc, [&] { addTensor(i); });
    assignRoles(graph, builder.interface());
  }

  void addHostScalar(int index) {
    const InputDecl &decl = graph.inputs[index];
    DType &type = builder.interface().inputs[index].type;
    if (decl.strides)
      fail(decl.name.loc, "'{}' has strides but no shape", decl.name.text);
    if (isInteger(type)) {
      type = DType::I64;
      scope.hostSymbol(decl.name);
      return;
    }
    if (type != DType::Bool)
      type = isComplex(type) ? DType::C128 : DType::F64;
    auto part = [&](int number) {
      return Val::number(trace,
                         builder.host({HostValue::Kind::Scalar, index, number}, realType(type)));
    };
    Val re = part(0);
    scope.define(decl.name, isComplex(type) ? makeComplex(re, part(1)) : re);
  }

  void addTensor(int index) {
    const InputDecl &decl = graph.inputs[index];
    Parameter &input = builder.interface().inputs[index];
    checkRank(decl.shape->size(), decl.name.loc);
    for (const Argument &extent : *decl.shape) {
      const auto *integer = std::get_if<int64_t>(&extent.value);
      std::string fresh = fmt::format("{}_{}", input.name, input.shape.size());
      input.shape.push_back(integer && *integer == -1 ? scope.symbol(fresh, extent.loc)
                                                      : scope.size(extent));
    }
    input.strides = stridesOf(input, decl.strides);
    Val value(trace, builder.input(index));
    inputs[index] = trace.memory().allocate(isComplex(input.type) ? viewAsComplex(value) : value,
                                            input.strides);
    scope.define(decl.name, inputs[index]);
  }

  Shape stridesOf(const Parameter &tensor, const std::optional<Argument::List> &given) {
    // This throws for a tensor whose size in bytes overflows.
    product(Shape{product(tensor.shape), byteSize(tensor.type)});
    if (!given)
      return contiguousStrides(tensor.shape);
    if (given->size() != tensor.shape.size())
      fail(given->empty() ? tensor.loc : given->front().loc,
           "'{}' has the shape {}, but {} strides", tensor.name, toString(tensor.shape),
           given->size());
    Shape strides;
    for (const Argument &stride : *given)
      strides.push_back(scope.size(stride));
    return strides;
  }

  Call bindNode(const OpNode &node) {
    Arg::List args;
    std::vector<Keyword> keywords;
    for (const Argument &argument : node.args)
      args.push_back(toArg(argument));
    for (const KeywordArgument &keyword : node.kwargs)
      keywords.push_back({keyword.name.text, toArg(keyword.value), keyword.name.loc});
    Call call = bindCall(trace, node.op.text, node.op.loc, args, keywords,
                         std::bind_front(&Scope::lookUp, &scope));
    for (Arg &arg : call.args)
      forEachValue(arg, [&](Val &x, const Arg &) { scope.useSymbols(x.asSize().value_or(0)); });
    call.wantedResults = node.results.size();
    return call;
  }

  void addNode(const OpNode &node) {
    bool isNamed = !node.results.empty() && node.results[0];
    if (running.empty())
      builder.setOrigin({node.op.text, isNamed ? node.results[0]->text : "", node.op.loc});
    Call call = bindNode(node);
    const OpRecord &record = *call.record;
    // An op in place returns the very tensor that it was given.
    std::string self;
    if (!call.args.empty() && (call.isInPlace || record.signature.params[0].isWritten))
      if (const auto *x = call.args[0].as<Val>(); x && !x->isScalar())
        self = call.args[0].name;

    Results results = trace.run(std::move(call), node.autocast);
    for (const Val &result : results.values)
      checkRank(result.shape().size(), node.op.loc);
    if (!self.empty() && record.rebindsInPlace)
      scope.rebind(self, results.values[0]);
    if (node.results.empty() && !node.unpacks)
      return;
    checkResultCount(node, results);
    for (size_t i = 0; i < node.results.size(); ++i) {
      if (node.results[i] && !self.empty() && !results.isList)
        scope.defineAs(*node.results[i], self);
      else if (node.results[i])
        scope.define(*node.results[i], results.values[i]);
    }
  }

  const SubgraphDecl &subgraphToRun(std::string_view parameter, const std::string &name) {
    auto found = subgraphs.find(name);
    if (found == subgraphs.end()) {
      std::vector<std::string_view> names;
      for (const auto &known : subgraphs)
        names.push_back(known.first);
      trace.fail(parameter, fmt::format("unknown subgraph '{}'{}", name, didYouMean(name, names)));
    }
    if (std::ranges::count(running, found->second) > 0)
      trace.fail(parameter, fmt::format("'{}' must not run itself", name));
    if (running.size() == maxSubgraphDepth)
      trace.fail(parameter, fmt::format("subgraphs nest at most {} deep", maxSubgraphDepth));
    inlinedNodes += found->second->nodes.size() + 1;
    if (inlinedNodes > maxInlinedNodes)
      trace.fail(parameter,
                 fmt::format("subgraphs run more than the limit of {} nodes", maxInlinedNodes));
    return *found->second;
  }

  Vals runSubgraph(std::string_view parameter, const std::string &name, const Vals &operands) {
    const SubgraphDecl &subgraph = subgraphToRun(parameter, name);
    if (size_t count = subgraph.inputs.size(); count != operands.size())
      trace.fail(parameter, fmt::format("'{}' takes {} input{}, not {}", name, count,
                                        count == 1 ? "" : "s", operands.size()));
    Vals results;
    running.push_back(&subgraph);
    scope.inFrame(subgraph.nodes, [&] {
      for (size_t i = 0; i < operands.size(); ++i)
        scope.define(subgraph.inputs[i], operands[i]);
      for (const OpNode &node : subgraph.nodes)
        at(node.op.loc, [&] { addNode(node); });
      for (const Word &output : subgraph.outputs)
        results.push_back(scope.lookUp(output.text, output.loc, false));
    });
    running.pop_back();
    return results;
  }

  static void checkResultCount(const OpNode &node, const Results &results) {
    size_t count = results.values.size(), named = node.results.size();
    SourceLoc loc = named > 0 && node.results[0] ? node.results[0]->loc : node.op.loc;
    if (count != named)
      fail(loc, "{} gives {} result{}, not {}", node.op.text, count, count == 1 ? "" : "s", named);
  }

  void addOutputs() {
    std::set<std::string> taken;
    for (const InputDecl &input : graph.inputs)
      taken.insert(input.name.text);
    std::set<std::string> inputNames = taken;
    for (const OutputDecl &decl : graph.outputs)
      if (decl.name && (decl.name->text.empty() || scope.isSymbol(decl.name->text) ||
                        !taken.insert(decl.name->text).second))
        fail(decl.name->loc, "an output cannot be called '{}': the name is taken", decl.name->text);

    for (const OutputDecl &decl : graph.outputs) {
      std::string name = decl.name ? decl.name->text : decl.value.text;
      if (!decl.name) {
        if (inputNames.contains(name) || scope.isSymbol(name))
          name += "_out";
        std::string stem = name;
        for (int n = 2; scope.isSymbol(name) || !taken.insert(name).second; ++n)
          name = fmt::format("{}_{}", stem, n);
      }
      at(decl.value.loc, [&] { addOutput(decl, name); });
    }
  }

  void addOutput(const OutputDecl &decl, const std::string &name) {
    SourceLoc loc = decl.value.loc;
    builder.setOrigin({"output", name, loc});
    Val value = scope.lookUp(decl.value.text, loc, false);
    Parameter output{.name = name, .type = value.type(), .shape = value.shape(), .loc = loc};
    output.strides = stridesOf(output, decl.strides);
    if (decl.strides)
      requireApart(output, *decl.strides);
    builder.addOutput(std::move(output), realNode(value));
  }

  void addUpdates() {
    for (int i = 0; i < int(inputs.size()); ++i) {
      if (!trace.memory().wasWritten(inputs[i]))
        continue;
      if (const InputDecl &input = graph.inputs[i]; input.role == InputRole::Weight)
        fail(input.name.loc, "the weight '{}' is written in place; make it state", input.name.text);
      if (const auto &strides = graph.inputs[i].strides)
        requireApart(builder.interface().inputs[i], *strides);
      builder.addUpdate({i, realNode(trace.memory().current(inputs[i]))});
    }
  }

  /// For a tensor that is written.
  void requireApart(const Parameter &tensor, std::span<const Argument> declaredStrides) {
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      Expr isApart = ne(tensor.strides[axis], 0) || le(tensor.shape[axis], 1);
      if (always(isApart) || tensor.strides == contiguousStrides(tensor.shape))
        continue;
      std::string message =
          fmt::format("a stride of 0 makes elements of '{}' share memory", tensor.name);
      isApart = isApart || eq(product(tensor.shape), 0);
      if (never(isApart))
        throw Error(message, declaredStrides[axis].loc);
      builder.require({isApart, message, declaredStrides[axis].loc});
    }
  }

  Value realNode(const Val &value) {
    return (isComplex(value.type()) ? viewAsReal(value) : value).node(trace);
  }

  Trace &trace;
  Builder &builder;
  const OpGraph &graph;
  Scope scope;
  Vals inputs;
  std::map<std::string_view, const SubgraphDecl *> subgraphs;
  std::vector<const SubgraphDecl *> running;
  size_t inlinedNodes = 0;
};

/// Gives all graphs one list of origins, so that kernels of different entries can be one.
void shareOrigins(std::vector<Graph> &graphs) {
  std::vector<Origin> origins;
  for (Graph &graph : graphs) {
    for (Node &node : graph.nodes)
      node.origin += node.origin < 0 ? 0 : static_cast<int>(origins.size());
    std::ranges::move(graph.origins, std::back_inserter(origins));
  }
  for (Graph &graph : graphs)
    graph.origins = origins;
}

} // namespace

std::vector<Graph> decompose(const OpGraph &graph, const Options &options,
                             const SymbolValues &defines, const std::filesystem::path &directory,
                             std::vector<std::string> *filesRead) {
  std::vector<Graph> graphs;
  std::vector<std::string> files;
  DefineUses defined;
  const auto add = [&](const OpGraph &flat, const std::string &entry) {
    Trace trace(options, directory);
    Tracer(trace, flat, defines).run(defined);
    for (const std::string &file : trace.filesRead())
      if (std::ranges::count(files, file) == 0)
        files.push_back(file);
    graphs.push_back(std::move(trace.builder).finish());
    graphs.back().interface.entry = entry;
    enclosingLoops(graphs.back()); // Refuses loops that are spelled wrongly.
  };
  if (graph.entries.empty())
    add(graph, "");
  for (const OpGraph &entry : graph.entries)
    add(flattenEntry(graph, entry), entry.name.value());
  for (const auto &[name, value] : defines)
    if (!defined.used.contains(name))
      fail({}, "-D sets '{}', which is no symbol of the graph{}", name,
           didYouMean(name, defined.symbols));
  shareOrigins(graphs);
  if (filesRead)
    *filesRead = std::move(files);
  return graphs;
}

} // namespace fusec
