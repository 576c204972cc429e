// Reads size expressions and the index maps of `fusec.` ops.
#pragma once

#include "fusec/Expr/Expr.h"
#include "fusec/Expr/Names.h"
#include "fusec/Support/Error.h"

#include <array>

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

/// By `Accuracy`, as `fusec.` ops spell it.
constexpr std::array<std::string_view, 3> accuracyNames{"full", "relaxed", "fast"};

} // namespace fusec
