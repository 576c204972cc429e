// Writes the text form of a graph, with one call for each node.
#include "Lexer.h"
#include "Writing.h"
#include "fusec/Frontend/Frontend.h"

#include <cmath>

namespace fusec {
namespace {

std::string spellName(const std::string &name) { return isBareName(name) ? name : quote(name); }

std::string spellArgument(const Argument &argument);

std::string spellList(const Argument::List &items) {
  return "[" + commaList(items, spellArgument) + "]";
}

std::string spellArgument(const Argument &argument) {
  if (std::holds_alternative<std::monostate>(argument.value))
    return "none";
  if (const auto *text = std::get_if<std::string>(&argument.value))
    return spellName(*text);
  if (const auto *items = std::get_if<Argument::List>(&argument.value))
    return spellList(*items);
  const auto *number = std::get_if<std::complex<double>>(&argument.value);
  if (number && std::isfinite(number->real()) && std::isfinite(number->imag()))
    return fmt::format("{}{:+}j", spellFloat(number->real()), number->imag());
  return toJson(argument);
}

/// The `with` clause that ends a statement.
class Attributes {
public:
  Attributes &add(std::string_view key, std::string_view value) {
    text += fmt::format("{} {}={}", text.empty() ? " with" : ",", key, value);
    return *this;
  }
  Attributes &addStrides(const std::optional<Argument::List> &strides) {
    return strides ? add("strides", spellList(*strides)) : *this;
  }
  /// Ends the line too.
  std::string endWith(const Meta &meta) {
    if (!meta.empty())
      add("meta", spacedJson(meta));
    return text + "\n";
  }

private:
  std::string text;
};

std::string writeSymbol(const SymbolDecl &symbol) {
  Attributes attributes;
  for (auto [key, value] : constraintsOf(symbol))
    attributes.add(key, std::to_string(value));
  return "symbol " + spellName(symbol.name.text) + attributes.endWith(symbol.meta);
}

std::string writeNames(const std::vector<Word> &words) {
  return commaList(words, [](const Word &word) { return spellName(word.text); });
}

std::string writeInput(const InputDecl &input) {
  Attributes attributes;
  if (!input.aliases.empty())
    attributes.add("aliases", "[" + writeNames(input.aliases) + "]");
  return fmt::format("{} {}: {}{}{}", inputRoleNames[size_t(input.role)],
                     spellName(input.name.text), spellName(input.type.text),
                     input.shape ? spellList(*input.shape) : "",
                     attributes.addStrides(input.strides).endWith(input.meta));
}

std::string writeResults(const OpNode &node) {
  std::string names = commaList(
      node.results, [](const auto &result) { return result ? spellName(result->text) : "_"; });
  if (node.unpacks && node.results.size() < 2)
    names = "[" + names + "]";
  return names.empty() ? "" : names + " = ";
}

std::string writeNode(const OpNode &node) {
  std::string args = commaList(node.args, spellArgument);
  std::string kwargs = commaList(node.kwargs, [](const KeywordArgument &keyword) {
    return spellName(keyword.name.text) + "=" + spellArgument(keyword.value);
  });
  Attributes attributes;
  if (!node.autocast)
    attributes.add("autocast", "false");
  return fmt::format("{}{}({}{}{}){}", writeResults(node), spellName(node.op.text), args,
                     args.empty() || kwargs.empty() ? "" : ", ", kwargs,
                     attributes.endWith(node.meta));
}

std::string writeOutput(const OutputDecl &output) {
  return fmt::format("output {}{}{}", spellName(output.value.text),
                     output.name ? " as " + spellName(output.name->text) : "",
                     Attributes().addStrides(output.strides).endWith(output.meta));
}

std::string writeSubgraph(const SubgraphDecl &subgraph) {
  std::string text = fmt::format("\nsubgraph {}({}){}", spellName(subgraph.name.text),
                                 writeNames(subgraph.inputs), Attributes().endWith(subgraph.meta));
  for (const OpNode &node : subgraph.nodes)
    text += "  " + writeNode(node);
  return text + (subgraph.outputs.empty() ? "  return" : "  return ") +
         writeNames(subgraph.outputs) + "\n";
}

template <typename Item>
void appendSection(std::string &text, const std::vector<Item> &items,
                   std::string (*write)(const Item &)) {
  if (!items.empty())
    text += "\n";
  for (const Item &item : items)
    text += write(item);
}

/// `keyword` starts a graph or an entry.
std::string writeBody(const std::string &keyword, const OpGraph &graph) {
  std::string text = graph.name ? keyword + " " + spellName(*graph.name) : keyword;
  text += Attributes().endWith(graph.meta);
  appendSection(text, graph.symbols, writeSymbol);
  for (const SubgraphDecl &subgraph : graph.subgraphs)
    text += writeSubgraph(subgraph);
  appendSection(text, graph.inputs, writeInput);
  appendSection(text, graph.nodes, writeNode);
  appendSection(text, graph.outputs, writeOutput);
  for (const OpGraph &entry : graph.entries)
    text += writeBody("\nentry", entry);
  return text;
}

} // namespace

std::string toText(const OpGraph &graph) { return writeBody("graph", graph); }

} // namespace fusec
