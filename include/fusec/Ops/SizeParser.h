// Reads size expressions.
#pragma once

#include "fusec/Expr/Expr.h"
#include "fusec/Support/Error.h"

namespace fusec {

struct ParsedSize {
  Expr value;
  std::vector<Expr> divisors; ///< Those that are not constant.
};

/// Reads integers, names, `+ - * // %`, comparisons, brackets and the functions `min`, `max`,
/// `log2_ceil` and `pow2`. A name in backquotes may hold any character, and reaches `named` with
/// `isQuoted` set. Throws an `Error` at `loc`.
ParsedSize parseSize(std::string_view text, SourceLoc loc,
                     const std::function<Expr(const std::string &name, bool isQuoted)> &named);

/// Whether `name` reads as one name without backquotes.
bool isPlainName(std::string_view name);

} // namespace fusec
