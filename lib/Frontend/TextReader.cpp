// Reads the statements of the text form.
#include "ExpressionParser.h"
#include "Reading.h"
#include "fusec/Frontend/Frontend.h"
#include "fusec/Support/DType.h"
#include "fusec/Support/Suggest.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace fusec {
namespace {

/// The `with` clause of a statement.
struct Attributes {
  std::map<std::string, Argument, std::less<>> values;
  Meta meta;

  const Argument *find(std::string_view key) const {
    auto found = values.find(key);
    return found == values.end() ? nullptr : &found->second;
  }
  std::optional<int64_t> integer(std::string_view key) const {
    const Argument *value = find(key);
    return value ? std::optional(toInteger(*value, fmt::format("'{}'", key))) : std::nullopt;
  }
  std::optional<Argument::List> strides() const {
    const Argument *value = find("strides");
    return value ? std::optional(toSizes(*value, "strides")) : std::nullopt;
  }
};

class TextReader {
public:
  explicit TextReader(std::string_view text) : lexer(text), expressions(lexer, graph) {}

  OpGraph read() {
    lexer.skipLineEnds();
    if (lexer.peek().endsStatement())
      fail({1, 1}, "this file holds no graph");
    if (acceptKeyword("graph")) {
      readHeader();
      endStatement();
    }
    bool hasEntry = readStatements();
    OpGraph whole = std::exchange(graph, {});
    const auto shared = std::pair(symbols, expressions.values);
    while (hasEntry) {
      const Word name = lexer.takeName("the entry's name");
      graph.meta = readAttributes({}).meta;
      endStatement();
      hasEntry = readStatements();
      std::ranges::move(std::exchange(graph.subgraphs, {}), std::back_inserter(whole.subgraphs));
      appendEntry(whole, name, std::exchange(graph, {}));
      std::tie(symbols, expressions.values) = shared;
    }
    return whole;
  }

private:
  /// `input` and its like are ordinary names when punctuation follows them.
  bool acceptKeyword(std::string_view keyword) {
    return lexer.peek().is(keyword) && lexer.peekSecond().kind != Token::Kind::Punctuation &&
           lexer.accept(keyword);
  }

  void endStatement() {
    if (!lexer.peek().endsStatement())
      lexer.unexpected("the end of the line");
    lexer.skipLineEnds();
  }

  /// Up to the end of the file or the word `entry`. Tells whether it was that word.
  bool readStatements() {
    for (; !lexer.peek().endsStatement(); endStatement()) {
      if (acceptKeyword("entry"))
        return true;
      readStatement();
    }
    return false;
  }

  void readStatement() {
    Token first = lexer.peek();
    if (acceptKeyword("symbol"))
      return readSymbol();
    if (acceptKeyword("subgraph"))
      return readSubgraph();
    for (const std::string_view &role : inputRoleNames)
      if (acceptKeyword(role))
        return readInput(InputRole(&role - inputRoleNames));
    if (acceptKeyword("output"))
      return readOutputs();
    if (acceptKeyword("graph"))
      fail(first.loc, "'graph' must be the first statement");
    if (first.kind == Token::Kind::Word && lexer.peekSecond().isName())
      fail(first.loc, "unknown statement '{}'{}", first.text,
           didYouMean(first.text, {"graph", "symbol", "subgraph", "input", "weight", "state",
                                   "entry", "output"}));
    readNode();
  }

  Attributes readAttributes(std::vector<std::string_view> keys) {
    Attributes attributes;
    if (!lexer.accept("with"))
      return attributes;
    keys.emplace_back("meta");
    do {
      lexer.skipLineEnds();
      Word key = lexer.takeName("an attribute");
      if (std::ranges::find(keys, key.text) == keys.end())
        fail(key.loc, "unknown attribute '{}'; this statement takes {}", key.text,
             fmt::join(keys, ", "));
      if (key.text == "meta" ? !attributes.meta.empty() : attributes.values.contains(key.text))
        fail(key.loc, "duplicate attribute '{}'", key.text);
      lexer.expect("=");
      if (key.text == "meta")
        attributes.meta = compactJson(lexer.takeJson().spelling);
      else
        attributes.values[key.text] = expressions.parseConstant();
    } while (lexer.accept(","));
    return attributes;
  }

  void readHeader() {
    if (!lexer.peek().endsStatement() && !lexer.peek().is("with"))
      graph.name = lexer.takeName("the graph's name").text;
    graph.meta = readAttributes({}).meta;
  }

  void readSymbol() {
    Word name = lexer.takeName("the symbol's name");
    if (!symbols.insert(name.text).second)
      fail(name.loc, "the symbol '{}' is already declared", name.text);
    Attributes attributes = readAttributes({"min", "max", "multiple_of", "hint"});
    graph.symbols.push_back({name, attributes.integer("min"), attributes.integer("max"),
                             attributes.integer("multiple_of"), attributes.integer("hint"),
                             attributes.meta});
  }

  std::vector<Word> readNames(std::string_view what) {
    std::vector<Word> names;
    do {
      lexer.skipLineEnds();
      names.push_back(lexer.takeName(what));
    } while (lexer.accept(","));
    return names;
  }

  void readSubgraph() {
    SubgraphDecl subgraph{.name = lexer.takeName("the subgraph's name")};
    if (!subgraphs.insert(subgraph.name.text).second)
      fail(subgraph.name.loc, "the subgraph '{}' is already defined", subgraph.name.text);
    lexer.expect("(");
    if (!lexer.peek().is(")"))
      subgraph.inputs = readNames("an input's name");
    lexer.expect(")");
    subgraph.meta = readAttributes({}).meta;
    for (const Word &input : subgraph.inputs)
      expressions.declareValue(input.text);

    std::swap(graph.nodes, subgraph.nodes);
    for (endStatement(); !acceptKeyword("return"); endStatement()) {
      if (lexer.peek().endsStatement() || (lexer.peek().isName() && lexer.peekSecond().isName()))
        lexer.unexpected("a call, or the 'return' that ends the subgraph");
      readNode();
    }
    std::swap(graph.nodes, subgraph.nodes);
    if (!lexer.peek().endsStatement())
      subgraph.outputs = readNames("a value's name");
    graph.subgraphs.push_back(std::move(subgraph));
  }

  void readInput(InputRole role) {
    InputDecl input{.name = lexer.takeName("the input's name"), .role = role};
    lexer.expect(":");
    input.type = lexer.takeName("a dtype");
    if (lexer.peek().is("["))
      input.shape = toSizes(expressions.parseConstant(), "shape");
    Attributes attributes = readAttributes({"strides", "aliases"});
    input.strides = attributes.strides();
    if (const Argument *aliases = attributes.find("aliases"))
      input.aliases = toAliases(*aliases);
    input.meta = attributes.meta;

    std::optional<DType> type = parseDType(input.type.text);
    if (input.shape || !type || !isInteger(*type))
      expressions.declareValue(input.name.text);
    graph.inputs.push_back(std::move(input));
  }

  void readOutputs() {
    size_t count = 0;
    do {
      lexer.skipLineEnds();
      graph.outputs.push_back({.value = lexer.takeName("a value's name")});
      if (lexer.accept("as"))
        graph.outputs.back().name = lexer.takeName("the output's name");
      ++count;
    } while (lexer.accept(","));
    if (count > 1 && lexer.peek().is("with"))
      fail(lexer.peek().loc, "an output with attributes needs an 'output' statement of its own");
    Attributes attributes = readAttributes({"strides"});
    graph.outputs.back().strides = attributes.strides();
    graph.outputs.back().meta = attributes.meta;
  }

  /// Reads `a =`, `a, _ =` or `[a] =`, if the statement starts so, into a node without a call.
  OpNode readResults() {
    OpNode node;
    bool isBracketed = lexer.accept("[");
    if (!isBracketed && !lexer.peekSecond().is("=") && !lexer.peekSecond().is(","))
      return node;
    node.unpacks = isBracketed;
    while (!lexer.peek().is(isBracketed ? "]" : "=")) {
      node.results.push_back(lexer.accept("_") ? std::nullopt
                                               : std::optional(lexer.takeName("a result's name")));
      if (!lexer.accept(","))
        break;
      node.unpacks = true;
    }
    if (isBracketed)
      lexer.expect("]");
    lexer.expect("=");
    if (!node.unpacks && (node.results.empty() || !node.results.front()))
      node.results.clear();
    return node;
  }

  void readNode() {
    size_t firstNode = graph.nodes.size();
    OpNode target = readResults();
    bool isNamed = !target.results.empty() && target.results.front();
    OpNode node = expressions.parseCall(isNamed ? target.results.front()->text : "");
    node.results = std::move(target.results);
    node.unpacks = target.unpacks;
    for (const std::optional<Word> &result : node.results)
      if (result)
        expressions.declareValue(result->text);

    Attributes attributes = readAttributes({"autocast"});
    node.meta = attributes.meta;
    appendNode(graph, std::move(node));
    if (const Argument *autocast = attributes.find("autocast")) {
      if (!std::holds_alternative<bool>(autocast->value))
        fail(autocast->loc, "'autocast' must be true or false");
      for (size_t i = firstNode; i < graph.nodes.size(); ++i)
        graph.nodes[i].autocast = std::get<bool>(autocast->value);
    }
  }

  OpGraph graph;
  Lexer lexer;
  ExpressionParser expressions;
  std::set<std::string> symbols, subgraphs;
};

} // namespace

OpGraph readText(std::string_view source) { return TextReader(graphText(source)).read(); }

} // namespace fusec
