// Writes a function of the stub, computing each size once and only in the block that needs it.
#pragma once

#include "Abi.h"
#include "CText.h"

#include <set>

namespace fusec::host {

/// The names of the runtime's helpers that the code calls, since C warns of unused ones.
using Helpers = std::set<std::string, std::less<>>;

/// The function sees `struct call *call` and `args`. Arithmetic that may overflow goes through
/// helpers that record it in `call->status`.
class CFunction {
public:
  CFunction(const Abi &abi, Helpers &helpers, std::string_view signature);

  template <typename... Args> void line(fmt::format_string<Args...> format, Args &&...args) {
    out.line(format, std::forward<Args>(args)...);
  }
  void open(std::string_view head);
  void close(std::string_view tail = "");
  /// Opens a loop in which the symbol `counter` runs from 0 to below `count`.
  void openLoop(const std::string &counter, const Expr &count);

  /// A literal or a variable that holds the expression's value. It may write declarations first.
  std::string value(const Expr &expr);
  /// Tests that all hold just when `condition` does; none if it always does.
  std::vector<std::string> tests(const Expr &condition);
  /// The text of a call to a helper.
  std::string call(std::string_view helper, const std::vector<std::string> &arguments);

  std::string finish() &&;

  const Abi &abi;

private:
  /// C text, and the values that it may have.
  struct Piece {
    std::string text;
    Interval range;
  };

  std::string symbol(const std::string &name) const;
  std::string declare(const Expr &expr, const std::string &definition);
  std::string define(const Atom &atom);
  std::string comparison(const Atom &atom, bool isNegated);
  std::string polynomial(const Expr &expr);
  Piece product(const Term &term, bool withoutSign);
  Piece combine(char op, const Piece &a, const Piece &b);

  Helpers &helpers;
  CWriter out;
  std::vector<std::map<Expr, std::string>> scopes;
  std::map<std::string, std::string> counters;
  int variables = 0;
};

} // namespace fusec::host
