// A graph as its file spells it. Names and arguments mean nothing until the op table reads them.
#pragma once

#include "fusec/Graph/Interface.h"

#include <complex>
#include <optional>
#include <variant>
#include <vector>

namespace fusec {

struct Argument {
  using List = std::vector<Argument>;
  /// None, a number, a string (a name, size, dtype or word, by its place), or a list.
  std::variant<std::monostate, bool, int64_t, double, std::complex<double>, std::string, List>
      value;
  SourceLoc loc;
};

/// A string and where it stands.
struct Word {
  std::string text;
  SourceLoc loc;
};

/// An object's `meta` as compact JSON, or empty. It never affects the compiled code.
using Meta = std::string;

struct SymbolDecl {
  Word name;
  std::optional<int64_t> min, max, multipleOf, hint;
  Meta meta;
};

struct InputDecl {
  Word name;
  Word type;
  std::optional<Argument::List> shape; ///< Absent for a host scalar.
  std::optional<Argument::List> strides;
  Meta meta;
  InputRole role = InputRole::Argument;
  std::vector<Word> aliases;
};

struct KeywordArgument {
  Word name;
  Argument value;
};

struct OpNode {
  Word op;
  std::vector<Argument> args;
  std::vector<KeywordArgument> kwargs;
  std::vector<std::optional<Word>> results; ///< Empty for a call made for its effect.
  bool unpacks = false;                     ///< Whether `out` is a list.
  bool autocast = true;                     ///< False exempts the node from `--autocast`.
  Meta meta;
};

struct OutputDecl {
  Word value;
  std::optional<Word> name;
  std::optional<Argument::List> strides;
  Meta meta;
};

/// A function that ops such as `cond` run. It sees its inputs and the graph's symbols.
struct SubgraphDecl {
  Word name;
  std::vector<Word> inputs;
  std::vector<OpNode> nodes;
  std::vector<Word> outputs;
  Meta meta;
};

struct OpGraph {
  std::optional<std::string> name;
  std::vector<SymbolDecl> symbols;
  std::vector<SubgraphDecl> subgraphs;
  std::vector<InputDecl> inputs;
  std::vector<OpNode> nodes;
  std::vector<OutputDecl> outputs;
  Meta meta;
  /// Each has a name, and goes on from the symbols, inputs and nodes above, which all share. A
  /// graph with entries has no outputs, and an entry has no subgraphs, weights, state or entries.
  std::vector<OpGraph> entries;
};

/// The graph without entries that does what `entry` does.
OpGraph flattenEntry(const OpGraph &graph, const OpGraph &entry);

} // namespace fusec
