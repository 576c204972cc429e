// Drops the calls that nothing needs, such as those on shapes, and names what is left.
#include "Writer.h"

#include <algorithm>
#include <cctype>
#include <set>

namespace fusec::onnx {
namespace {

/// Values by their numbers, and so in the order of their definitions.
using VarSet = std::map<size_t, Var>;

void insert(VarSet &set, const Var &x) { set.emplace(x.definition().number, x); }

void insertTensors(VarSet &set, const Operand &operand) {
  if (const auto *x = operand.as<Var>())
    insert(set, *x);
  else if (const auto *items = operand.as<Operand::List>())
    for (const Operand &item : *items)
      insertTensors(set, item);
}

class Writer {
public:
  OnnxImport write(const Emitter &emitter, std::vector<SymbolDecl> symbols, const Vars &inputs,
                   const std::vector<Output> &outputs) && {
    graph.symbols = std::move(symbols);
    for (const SymbolDecl &symbol : graph.symbols)
      taken.insert(symbol.name.text);
    for (const Var &input : inputs) {
      taken.insert(names[input.definition().number] = input.definition().name);
      declare(input, InputRole::Argument);
    }
    VarSet needed;
    for (const auto &[name, value] : outputs) {
      insert(needed, value);
      // No weight may have an output's name.
      if (taken.insert(name).second && value.producer() && name == plainName(name, true))
        names.emplace(value.definition().number, name);
    }
    const std::vector<const Emitted *> calls = keepNeeded(emitter.calls(), needed);
    for (const auto &[weight, bytes] : emitter.weights()) {
      if (!needed.contains(weight.definition().number))
        continue;
      declare(weight, InputRole::Weight);
      TensorView &view = result.weights.emplace_back();
      view = {nameOf(weight), weight.type(), {}, bytes};
      for (const Expr &size : weight.shape())
        view.shape.push_back(size.constantTerm());
    }
    graph.nodes = toNodes(calls);
    addOutputs(inputs, outputs);
    return std::move(result);
  }

private:
  struct Branches {
    std::vector<const Emitted *> calls[2];
    VarSet captured;
  };

  /// Afterwards, `needed` has the values that the kept calls take from outside.
  std::vector<const Emitted *> keepNeeded(const std::vector<const Emitted *> &calls,
                                          VarSet &needed) {
    std::vector<const Emitted *> kept;
    for (auto next = calls.rbegin(); next != calls.rend(); ++next) {
      const Emitted &call = **next;
      bool isNeeded = call.results.empty();
      for (const Var &x : call.results)
        isNeeded |= needed.erase(x.definition().number) > 0;
      if (!isNeeded)
        continue;
      kept.push_back(&call);
      for (const Operand &arg : call.args)
        insertTensors(needed, arg);
      for (const KeywordOperand &keyword : call.keywords)
        insertTensors(needed, keyword.value);
      for (size_t side = 0; side < call.branches.size(); ++side) {
        VarSet inner;
        insertTensors(inner, call.branches[side].results);
        Branches &own = branches[&call];
        own.calls[side] = keepNeeded(call.branches[side].calls, inner);
        own.captured.insert(inner.begin(), inner.end());
        needed.insert(inner.begin(), inner.end());
      }
    }
    std::ranges::reverse(kept);
    return kept;
  }

  std::string freshName(std::string_view wanted) {
    const std::string stem = plainName(wanted, true);
    std::string name = stem;
    for (int &suffix = suffixes[stem]; !taken.insert(name).second;)
      name = fmt::format("{}.{}", stem, ++suffix);
    return name;
  }

  const std::string &nameOf(const Var &x) {
    const Definition &definition = x.definition();
    std::string &name = names[definition.number];
    if (name.empty() && definition.name.empty() && definition.producer)
      name = freshName(fmt::format("{}.{}", definition.producer->origin, definition.producer->op));
    else if (name.empty())
      name = freshName(definition.name);
    return name;
  }

  /// Adds parentheses if the text, such as `n + 1`, is also the name of a tensor.
  std::string spell(const Expr &size) const {
    std::string text = toString(size);
    const Atom *atom = size.atom();
    while ((!atom || atom->kind != AtomKind::Symbol) && taken.contains(text))
      text = "(" + text + ")";
    return text;
  }

  Argument toArgument(const Operand &operand) {
    if (const auto *x = operand.as<Var>())
      return {nameOf(*x)};
    if (const auto *size = operand.as<Expr>())
      return size->isConstant() ? Argument{size->constantTerm()} : Argument{spell(*size)};
    if (const auto *number = operand.as<double>())
      return {*number};
    if (const auto *truth = operand.as<bool>())
      return {*truth};
    if (const auto *word = operand.as<std::string>())
      return {*word};
    const auto *items = operand.as<Operand::List>();
    return items ? Argument{toArguments(*items)} : Argument();
  }

  Argument::List toArguments(const Operand::List &operands) {
    Argument::List arguments;
    for (const Operand &operand : operands)
      arguments.push_back(toArgument(operand));
    return arguments;
  }

  void declare(const Var &x, InputRole role) {
    graph.inputs.push_back({.name = {nameOf(x)},
                            .type = {std::string(toString(x.type()))},
                            .shape = toArguments({x.shape().begin(), x.shape().end()}),
                            .role = role});
  }

  std::vector<OpNode> toNodes(const std::vector<const Emitted *> &calls) {
    std::vector<OpNode> nodes;
    for (const Emitted *call : calls) {
      OpNode node{.op = {call->op}, .args = toArguments(call->args), .unpacks = call->isList};
      for (const auto &[name, value] : call->keywords)
        node.kwargs.push_back({{name}, toArgument(value)});
      if (!call->branches.empty())
        addBranches(*call, node);
      for (const Var &x : call->results)
        node.results.emplace_back(Word{nameOf(x)});
      nodes.push_back(std::move(node));
    }
    return nodes;
  }

  /// Both branches take every value that either reads from outside, under its own name.
  void addBranches(const Emitted &call, OpNode &node) {
    const Branches &own = branches.at(&call);
    Operand::List captured;
    std::vector<Word> inputs;
    for (const auto &[number, x] : own.captured) {
      captured.emplace_back(x);
      inputs.push_back({nameOf(x)});
    }
    for (const int side : {0, 1}) {
      const std::string name = freshName(fmt::format("{}.{}", call.origin, side ? "else" : "then"));
      SubgraphDecl subgraph{{name}, inputs, toNodes(own.calls[side])};
      for (const Var &x : call.branches[side].results)
        subgraph.outputs.push_back({nameOf(x)});
      graph.subgraphs.push_back(std::move(subgraph));
      node.args.push_back({name});
    }
    node.args.push_back({toArguments(captured)});
  }

  /// An output that is an input, or is listed again, gets the name that any graph's would.
  void addOutputs(const Vars &inputs, const std::vector<Output> &outputs) {
    std::set<std::string_view> used;
    for (const Var &input : inputs)
      used.insert(input.definition().name);
    for (const auto &[name, value] : outputs) {
      graph.outputs.push_back({{nameOf(value)}});
      if (used.insert(name).second && name != nameOf(value))
        graph.outputs.back().name = Word{name};
    }
  }

  OnnxImport result;
  OpGraph &graph = result.graph;
  std::map<const Emitted *, Branches> branches;
  std::map<size_t, std::string> names;
  std::set<std::string> taken{"inf", "nan", "__metadata__"};
  std::map<std::string, int> suffixes;
};

} // namespace

std::string plainName(std::string_view name, bool allowsDots) {
  std::string plain;
  for (const unsigned char letter : name) {
    if (std::isalnum(letter) || letter == '_')
      plain += char(letter);
    else if (!plain.empty() && allowsDots && (letter == '.' || letter == '/'))
      plain += '.';
    else if (!plain.empty() && plain.back() != '_')
      plain += '_';
  }
  return plain.empty() || std::isdigit(plain[0]) ? "_" + plain : plain;
}

OnnxImport writeGraph(const Emitter &emitter, std::vector<SymbolDecl> symbols, const Vars &inputs,
                      const std::vector<Output> &outputs) {
  return Writer().write(emitter, std::move(symbols), inputs, outputs);
}

} // namespace fusec::onnx
