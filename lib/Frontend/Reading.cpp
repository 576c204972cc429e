// What the readers of the two forms have in common.
#include "Reading.h"

#include "fusec/Frontend/Frontend.h"
#include "fusec/Support/Source.h"

#include <algorithm>
#include <cmath>

namespace fusec {

std::string_view graphText(std::string_view source) {
  if (source.size() > maxGraphBytes)
    fail({}, "the graph is larger than the limit of {} bytes", maxGraphBytes);
  if (source.starts_with("\xFF\xFE") || source.starts_with("\xFE\xFF") ||
      source.substr(0, 4).find('\0') != std::string_view::npos)
    fail({1, 1}, "this file is UTF-16 or binary; save the graph as UTF-8");
  return withoutByteOrderMark(source);
}

int64_t toInteger(const Argument &argument, std::string_view what) {
  if (const auto *integer = std::get_if<int64_t>(&argument.value))
    return *integer;
  const auto *real = std::get_if<double>(&argument.value);
  if (!real || *real != std::trunc(*real))
    fail(argument.loc, "{} must be an integer", what);
  if (std::abs(*real) >= 0x1p63)
    fail(argument.loc, "{} does not fit in 64 bits", what);
  return static_cast<int64_t>(*real);
}

Argument::List toSizes(Argument argument, std::string_view what) {
  auto *sizes = std::get_if<Argument::List>(&argument.value);
  if (!sizes)
    fail(argument.loc, "'{}' must be a list of sizes", what);
  for (Argument &size : *sizes) {
    if (std::holds_alternative<double>(size.value))
      size.value = toInteger(size, "a size");
    else if (!std::holds_alternative<int64_t>(size.value) &&
             !std::holds_alternative<std::string>(size.value))
      fail(size.loc, "a size must be an integer or an expression over symbols");
  }
  return std::move(*sizes);
}

void appendNode(OpGraph &graph, OpNode node) {
  if (graph.nodes.size() >= maxNodes)
    fail(node.op.loc, "the graph has more than the limit of {} nodes", maxNodes);
  graph.nodes.push_back(std::move(node));
}

void appendEntry(OpGraph &graph, const Word &name, OpGraph entry) {
  constexpr size_t maxEntries = 256;
  entry.name = name.text;
  if (name.text.empty())
    fail(name.loc, "a name must not be empty");
  if (std::ranges::count(graph.entries, entry.name, &OpGraph::name) > 0)
    fail(name.loc, "the entry '{}' is already defined", name.text);
  if (graph.entries.size() == maxEntries)
    fail(name.loc, "the graph has more than the limit of {} entries", maxEntries);
  if (!graph.outputs.empty())
    fail(graph.outputs.front().value.loc, "in a graph with entries, each output belongs to one");
  for (const InputDecl &input : entry.inputs)
    if (input.role != InputRole::Argument)
      fail(input.name.loc, "entries share their weights and state, so declare '{}' outside them",
           input.name.text);
  graph.entries.push_back(std::move(entry));
}

std::vector<Word> toAliases(const Argument &list) {
  const auto *items = std::get_if<Argument::List>(&list.value);
  const auto isName = [](const Argument &item) {
    return std::holds_alternative<std::string>(item.value);
  };
  if (!items || !std::ranges::all_of(*items, isName))
    fail(list.loc, "'aliases' must be a list of names");
  std::vector<Word> aliases;
  for (const Argument &item : *items)
    aliases.push_back({std::get<std::string>(item.value), item.loc});
  return aliases;
}

OpGraph readGraph(std::string_view source) {
  std::string_view text = graphText(source);
  size_t first = text.find_first_not_of(" \t\r\n");
  bool isJson = first != std::string_view::npos && text[first] == '{';
  return isJson ? readJson(source) : readText(source);
}

} // namespace fusec
