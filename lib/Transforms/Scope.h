// The one namespace of a graph's symbols and values.
#pragma once

#include "fusec/Graph/OpGraph.h"
#include "fusec/Ops/Trace.h"

#include <set>
#include <unordered_map>

namespace fusec {

/// Over all entries, to tell whether each `-D` named a symbol.
struct DefineUses {
  std::set<std::string> used;
  std::vector<std::string> symbols;
};

class Scope {
public:
  Scope(Trace &trace, const OpGraph &graph, const SymbolValues &defines);

  /// An integer input, which is a symbol too.
  Expr hostSymbol(const Word &name);
  /// A size in the interface, whose names may be new symbols.
  Expr size(const Argument &argument);
  /// The symbol called `name`, which may be new.
  Expr symbol(const std::string &name, SourceLoc loc);
  /// Lists the symbols of `size` in the interface.
  void useSymbols(const Expr &size);

  /// The size that a name stands for. A new symbol counts only once it reaches `useSymbols`.
  Expr sizeNamed(const std::string &name, SourceLoc loc, bool mayBeNew) const;
  /// What a value's name, a special number or a size stands for, after the writes so far.
  Val lookUp(const std::string &text, SourceLoc loc, bool mayBeNew);

  void define(const Word &name, Val value);
  /// Gives the tensor that `existing` names a second name.
  void defineAs(const Word &name, const std::string &existing);
  /// Turns the tensor that `name` names into another, under each of its names.
  void rebind(const std::string &name, Val value);
  bool isSymbol(const std::string &name) const { return symbols.contains(name); }

  /// Runs `action` with none of the values so far in sight, for `nodes` to define their own.
  void inFrame(const std::vector<OpNode> &nodes, const std::function<void()> &action);

  void noteDefines(DefineUses &uses) const;

private:
  void declare(const SymbolDecl &decl, bool isHostScalar);
  Expr fixed(const Symbol &symbol, SourceLoc loc) const;
  Expr parse(const std::string &text, SourceLoc loc, bool mayBeNew);
  void checkIsNew(const Word &name) const;
  [[noreturn]] void unknown(const std::string &name, SourceLoc loc) const;

  Trace &trace;
  const std::vector<OpNode> *frameNodes;
  const SymbolValues &defines;
  std::map<std::string, Expr> symbols;
  std::map<std::string, Symbol> hostSymbols; ///< Those that `symbols` declares.
  std::unordered_map<std::string, size_t> slots;
  std::vector<Val> values;
  mutable std::set<std::string> usedDefines;
};

} // namespace fusec
