// Writes the JSON form of a graph, with one line for each input and node.
#include "Writing.h"
#include "fusec/Frontend/Frontend.h"

#include <fmt/ranges.h>

#include <cmath>

namespace fusec {
namespace {

std::string lineStart(int depth) { return "\n" + std::string(size_t{2} * depth, ' '); }

class ObjectWriter {
public:
  ObjectWriter &add(std::string_view key, std::string_view json) {
    members.push_back(fmt::format("{}: {}", quote(key), json));
    return *this;
  }
  ObjectWriter &addMeta(const Meta &meta) {
    return meta.empty() ? *this : add("meta", spacedJson(meta));
  }

  std::string inOneLine() const { return fmt::format("{{{}}}", fmt::join(members, ", ")); }
  std::string inLines(int depth) const {
    return fmt::format("{{{0}{1}{2}}}", lineStart(depth + 1),
                       fmt::join(members, "," + lineStart(depth + 1)), lineStart(depth));
  }

private:
  std::vector<std::string> members;
};

struct ArgumentWriter {
  std::string operator()(std::monostate) const { return "null"; }
  std::string operator()(bool value) const { return value ? "true" : "false"; }
  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const {
    return std::isfinite(value) ? spellFloat(value) : quote(spellFloat(value));
  }
  std::string operator()(std::complex<double> value) const {
    return fmt::format(R"({{"re": {}, "im": {}}})", (*this)(value.real()), (*this)(value.imag()));
  }
  std::string operator()(const std::string &text) const { return quote(text); }
  std::string operator()(const Argument::List &items) const {
    return "[" + commaList(items, [](const Argument &item) { return toJson(item); }) + "]";
  }
};

constexpr ArgumentWriter spell;

std::string writeSymbols(const std::vector<SymbolDecl> &symbols) {
  ObjectWriter all;
  for (const SymbolDecl &symbol : symbols) {
    ObjectWriter object;
    for (auto [key, value] : constraintsOf(symbol))
      object.add(key, spell(value));
    all.add(symbol.name.text, object.addMeta(symbol.meta).inOneLine());
  }
  return all.inOneLine();
}

std::string writeNames(const std::vector<Word> &words) {
  return "[" + commaList(words, [](const Word &word) { return quote(word.text); }) + "]";
}

std::string writeInput(const InputDecl &input) {
  ObjectWriter object;
  object.add("name", quote(input.name.text)).add("dtype", quote(input.type.text));
  if (input.shape)
    object.add("shape", spell(*input.shape));
  if (input.strides)
    object.add("strides", spell(*input.strides));
  if (input.role != InputRole::Argument)
    object.add("role", quote(inputRoleNames[size_t(input.role)]));
  if (!input.aliases.empty())
    object.add("aliases", writeNames(input.aliases));
  return object.addMeta(input.meta).inOneLine();
}

std::string writeNode(const OpNode &node) {
  ObjectWriter object;
  std::string results = commaList(
      node.results, [](const auto &result) { return result ? quote(result->text) : "null"; });
  if (node.unpacks || !node.results.empty())
    object.add("out", node.unpacks ? "[" + results + "]" : results);
  object.add("op", quote(node.op.text));
  if (!node.args.empty())
    object.add("args", spell(node.args));
  if (!node.kwargs.empty()) {
    ObjectWriter kwargs;
    for (const auto &[name, value] : node.kwargs)
      kwargs.add(name.text, toJson(value));
    object.add("kwargs", kwargs.inOneLine());
  }
  if (!node.autocast)
    object.add("autocast", "false");
  return object.addMeta(node.meta).inOneLine();
}

std::string writeOutput(const OutputDecl &output) {
  if (!output.name && !output.strides && output.meta.empty())
    return quote(output.value.text);
  ObjectWriter object;
  object.add("value", quote(output.value.text));
  if (output.name)
    object.add("name", quote(output.name->text));
  if (output.strides)
    object.add("strides", spell(*output.strides));
  return object.addMeta(output.meta).inOneLine();
}

template <typename Item>
std::string listInLines(const std::vector<Item> &items, std::string (*write)(const Item &),
                        int depth = 1) {
  std::string text;
  for (const Item &item : items)
    text.append(text.empty() ? "[" : ",").append(lineStart(depth + 1)).append(write(item));
  return text.empty() ? "[]" : text + lineStart(depth) + "]";
}

std::string writeSubgraphs(const std::vector<SubgraphDecl> &subgraphs) {
  ObjectWriter all;
  for (const SubgraphDecl &subgraph : subgraphs) {
    ObjectWriter object;
    object.add("inputs", writeNames(subgraph.inputs));
    object.add("nodes", listInLines(subgraph.nodes, writeNode, 3));
    object.add("outputs", writeNames(subgraph.outputs));
    all.add(subgraph.name.text, object.addMeta(subgraph.meta).inLines(2));
  }
  return all.inLines(1);
}

/// What a graph and an entry both have.
std::string writeBody(ObjectWriter object, const OpGraph &graph, int depth) {
  if (!graph.symbols.empty())
    object.add("symbols", writeSymbols(graph.symbols));
  if (!graph.subgraphs.empty())
    object.add("subgraphs", writeSubgraphs(graph.subgraphs));
  object.add("inputs", listInLines(graph.inputs, writeInput, depth + 1));
  object.add("nodes", listInLines(graph.nodes, writeNode, depth + 1));
  ObjectWriter entries;
  for (const OpGraph &entry : graph.entries)
    entries.add(entry.name.value(), writeBody({}, entry, depth + 2));
  if (graph.entries.empty())
    object.add("outputs", "[" + commaList(graph.outputs, writeOutput) + "]");
  else
    object.add("entries", entries.inLines(depth + 1));
  return object.addMeta(graph.meta).inLines(depth);
}

} // namespace

std::string toJson(const Argument &argument) { return std::visit(spell, argument.value); }

std::string toJson(const OpGraph &graph) {
  ObjectWriter object;
  object.add("version", "1");
  if (graph.name)
    object.add("name", quote(*graph.name));
  return writeBody(std::move(object), graph, 0) + "\n";
}

} // namespace fusec
