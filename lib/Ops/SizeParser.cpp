// A recursive-descent parser for sizes, with Python's precedence.
#include "fusec/Ops/SizeParser.h"

#include "fusec/Expr/Shape.h"

#include <algorithm>
#include <charconv>

namespace fusec {
namespace {

bool isDigit(char c) { return c >= '0' && c <= '9'; }

class SizeParser {
public:
  using Named = std::function<Expr(const std::string &, bool)>;

  SizeParser(std::string_view text, SourceLoc loc, const Named &named)
      : text(text), rest(text), loc(loc), named(named) {}

  ParsedSize parse() {
    Expr value = comparison();
    skipSpaces();
    if (!rest.empty())
      reject(rest[0] == '/' ? "'//' for division" : "an operator");
    return {value, divisors};
  }

private:
  Expr comparison() {
    Expr left = sum();
    if (take(">="))
      return ge(left, sum());
    if (take("<="))
      return le(left, sum());
    if (take("=="))
      return eq(left, sum());
    if (take("!="))
      return ne(left, sum());
    if (take(">"))
      return gt(left, sum());
    return take("<") ? lt(left, sum()) : left;
  }

  Expr sum() {
    for (Expr value = term();;) {
      if (take("+"))
        value = value + term();
      else if (take("-"))
        value = value - term();
      else
        return value;
    }
  }

  Expr term() {
    int outer = depth;
    for (Expr value = factor();;) {
      if (take("*")) {
        value = value * factor();
      } else if (take("//")) {
        value = floorDiv(value, divisor());
      } else if (take("%")) {
        value = mod(value, divisor());
      } else {
        depth = outer;
        return value;
      }
    }
  }

  Expr divisor() {
    Expr value = factor();
    if (value == 0)
      fail(loc, "the size '{}' divides by zero", text);
    if (!value.isConstant())
      divisors.push_back(value);
    return value;
  }

  Expr factor() {
    constexpr int maxDepth = 500;
    if (++depth > maxDepth)
      fail(loc, "this size is nested too deeply");
    if (take("-"))
      return -factor();
    if (take("+"))
      return factor();
    if (take("(")) {
      Expr value = comparison();
      expect(")");
      return value;
    }
    if (take("`"))
      return named(quotedName(), true);
    if (!rest.empty() && isDigit(rest[0]))
      return number();
    std::string name(rest.begin(), std::ranges::find_if_not(rest, isNameCharacter));
    if (name.empty())
      reject("a number or a name");
    rest.remove_prefix(name.size());
    return take("(") ? call(name) : named(name, false);
  }

  Expr number() {
    int64_t value = 0;
    auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), value);
    if (error != std::errc())
      reject("a number that fits in 64 bits");
    rest.remove_prefix(end - rest.data());
    return value;
  }

  /// Two backquotes stand for one.
  std::string quotedName() {
    for (std::string name;; name += '`', rest.remove_prefix(1)) {
      size_t end = rest.find('`');
      if (end == std::string_view::npos)
        reject("a closing '`'");
      name += rest.substr(0, end);
      rest.remove_prefix(end + 1);
      if (!rest.starts_with('`'))
        return name;
    }
  }

  Expr call(const std::string &function) {
    Expr value = comparison();
    if (function == "min" || function == "max") {
      expect(",");
      do
        value = function == "min" ? min(value, comparison()) : max(value, comparison());
      while (take(","));
    } else if (function == "log2_ceil" || function == "pow2") {
      value = function == "pow2" ? pow2(value) : log2Ceil(value);
    } else {
      fail(loc, "unknown function '{}' in the size '{}'; expected min or max", function, text);
    }
    expect(")");
    return value;
  }

  void skipSpaces() { rest.remove_prefix(std::min(rest.find_first_not_of(" \t\n"), rest.size())); }

  bool take(std::string_view token) {
    skipSpaces();
    if (!rest.starts_with(token))
      return false;
    rest.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token))
      reject(fmt::format("'{}'", token));
  }

  [[noreturn]] void reject(std::string_view expected) const {
    fail(loc, "in the size '{}', expected {} {}", text, expected,
         rest.empty() ? "at the end" : fmt::format("at '{}'", rest));
  }

  std::string_view text, rest;
  SourceLoc loc;
  const Named &named;
  std::vector<Expr> divisors;
  int depth = 0; ///< Of brackets and of chained divisions, which both nest expressions.
};

} // namespace

ParsedSize parseSize(std::string_view text, SourceLoc loc,
                     const std::function<Expr(const std::string &, bool)> &named) {
  return SizeParser(text, loc, named).parse();
}

} // namespace fusec
