// The expressions of the text form, flattened into nodes.
#pragma once

#include "Lexer.h"

#include <map>
#include <set>

namespace fusec {

/// Arithmetic over symbols and integers becomes a size, spelled as a string. Any other nested call
/// or operator becomes a node of the graph, with a made-up name for its result.
class ExpressionParser {
public:
  ExpressionParser(Lexer &lexer, OpGraph &graph);

  /// Marks a name that sizes cannot contain.
  void declareValue(const std::string &name) { values.insert(name); }

  /// The outermost call of a statement, which is not yet in the graph. The calls within it are, and
  /// are called `STEM.1`, `STEM.2` and so on.
  OpNode parseCall(std::string_view stem);
  /// An expression that calls no op.
  Argument parseConstant();

  std::set<std::string> values; ///< Those declared.

private:
  /// An expression whose outermost call, if it has one, is not yet in the graph.
  struct Operand {
    Argument argument;
    std::optional<OpNode> call;
    bool isSize = false;
    std::string_view sizeOperator; ///< How a size spells `call`; empty for `min` and `max`.
    bool isBracketed = false;
  };

  Operand parseBinary(int lowestPrecedence);
  Operand parseUnary();
  Operand parsePower();
  Operand parsePrimary();
  Operand parseNamed();
  Operand parseArguments(Word op);
  Operand parseSubscripts(Operand base);
  std::optional<OpNode> parseSubscript();
  Argument parseList();
  Argument parseArgument() { return settle(parseBinary(0)).argument; }

  /// Turns the outermost call into a size, or adds it to the graph.
  Operand settle(Operand operand);
  std::string freshName();

  Lexer &lexer;
  OpGraph &graph;
  int depth = 0;
  std::set<std::string> dottedNames; ///< Those of the file, which made-up ones must avoid.
  std::string stem;
  std::map<std::string, int> namesMade;
};

} // namespace fusec
