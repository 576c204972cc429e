// Integer expressions for sizes, indices and conditions, always held in simplified form.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace fusec {

struct Atom;
struct Term;

/// A closed range. The ends of int64_t stand for the infinities.
struct Interval {
  static constexpr int64_t infinity = std::numeric_limits<int64_t>::max();
  int64_t min = -infinity;
  int64_t max = infinity;
};

/// A size that is known at launch. Symbols of one name are the same symbol.
struct Symbol {
  std::string name;
  Interval range{0, Interval::infinity};
  int64_t multipleOf = 1;
  std::optional<int64_t> hint;
};

/// A polynomial over atoms. Equal forms mean equal values; the converse holds only mostly.
/// A condition is an expression that is 0 or 1, so `&&` is a product.
/// Simplification assumes that a symbolic divisor is not 0, and that indices have values to take.
/// Constants that overflow 64 bits throw an `Error` without a location.
class Expr {
public:
  Expr(int64_t value = 0) : offset(value) {} // NOLINT(google-explicit-constructor)

  static Expr symbol(Symbol symbol);
  /// The variable `<family><number>`, which runs from 0 to below `extent`.
  static Expr index(char family, int number, const Expr &extent);
  /// The sum of `terms` and `constant`, in any order.
  static Expr sum(std::vector<Term> terms, int64_t constant);

  std::span<const Term> terms() const;
  int64_t constantTerm() const { return offset; }
  bool isConstant() const { return !body; }
  std::optional<int64_t> constant() const;
  /// The atom, if the expression is nothing else.
  const Atom *atom() const;
  /// The expression with `constant` for its constant term.
  Expr withConstantTerm(int64_t constant) const;

  Interval range() const;
  /// The largest number known to divide every value; 0 for the constant 0.
  int64_t knownDivisor() const;
  /// Whether any index variable occurs.
  bool hasIndices() const;
  /// Whether any symbol occurs, be it only in the extent of an index.
  bool hasSymbols() const;
  size_t hash() const;

  /// Compare forms, not values: see `eq` and `lt` for those.
  bool operator==(const Expr &other) const;
  std::strong_ordering operator<=>(const Expr &other) const;

private:
  struct Body;
  std::shared_ptr<const Body> body;
  int64_t offset;
};

enum class AtomKind : uint8_t {
  Symbol,
  Index,    ///< operands: extent
  FloorDiv, ///< As in Python, but 0 for a divisor of 0.
  Mod,      ///< As in Python, but the dividend for a divisor of 0.
  Min,
  Max,
  NonNegative, ///< 1 if the operand is at least 0, else 0
  Zero,        ///< 1 if the operand is 0, else 0
  Log2Ceil,    ///< The least n >= 0 with 2^n >= the operand
  Pow2,        ///< 2^n, with n clamped to 0..62
};

struct Atom {
  AtomKind kind = AtomKind::Symbol;
  std::vector<Expr> operands;
  Symbol symbol;
  char family = 0;
  int number = 0;

  Interval range;
  bool hasIndices = false;
  bool hasSymbols = false;
  size_t hash = 0;
};

using AtomRef = std::shared_ptr<const Atom>;

struct Term {
  int64_t coefficient = 1;
  std::vector<AtomRef> factors; ///< Sorted, and never empty inside an expression.
};

Expr toExpr(const Term &term);
Expr toExpr(const AtomRef &atom);

Expr operator+(const Expr &a, const Expr &b);
Expr operator-(const Expr &a, const Expr &b);
Expr operator-(const Expr &a);
Expr operator*(const Expr &a, const Expr &b);
Expr floorDiv(const Expr &a, const Expr &b);
/// For a positive `b`.
Expr ceilDiv(const Expr &a, const Expr &b);
Expr mod(const Expr &a, const Expr &b);
Expr min(const Expr &a, const Expr &b);
Expr max(const Expr &a, const Expr &b);
Expr log2Ceil(const Expr &a);
Expr pow2(const Expr &a);
/// `a / b`, if the forms show that it leaves no remainder.
std::optional<Expr> exactDiv(const Expr &a, const Expr &b);

Expr ge(const Expr &a, const Expr &b);
inline Expr le(const Expr &a, const Expr &b) { return ge(b, a); }
inline Expr gt(const Expr &a, const Expr &b) { return ge(a, b + 1); }
inline Expr lt(const Expr &a, const Expr &b) { return gt(b, a); }
Expr eq(const Expr &a, const Expr &b);
inline Expr operator!(const Expr &condition) { return 1 - condition; }
inline Expr ne(const Expr &a, const Expr &b) { return !eq(a, b); }
inline Expr operator&&(const Expr &a, const Expr &b) { return a * b; }
inline Expr operator||(const Expr &a, const Expr &b) { return a + b - a * b; }
inline Expr select(const Expr &condition, const Expr &a, const Expr &b) {
  return condition * a + (!condition) * b;
}
/// Whether a condition is known to hold for all values of its variables.
inline bool always(const Expr &condition) { return condition == 1; }
inline bool never(const Expr &condition) { return condition == 0; }

/// Replaces, all at once, each symbol and index for which `replacement` gives a value.
using Replacement = std::function<std::optional<Expr>(const Atom &)>;
Expr substitute(const Expr &expr, const Replacement &replacement);
/// Replaces each index of `family` by the element of `values` at its number.
Expr substitute(const Expr &expr, char family, std::span<const Expr> values);
/// Calls `visit` on every atom, operands first. It does not enter the extents of indices.
void forEachAtom(const Expr &expr, const std::function<void(const AtomRef &)> &visit);

using SymbolValues = std::map<std::string, int64_t, std::less<>>;
/// Throws an `Error` on overflow.
int64_t evaluate(const Expr &expr, const std::function<int64_t(const Atom &)> &variable);
int64_t evaluate(const Expr &expr, const SymbolValues &symbols);
/// The symbol's hint, or else a middling size within its constraints.
int64_t typicalValue(const Symbol &symbol);
/// The value of a size when each symbol has its typical value; saturates on overflow.
int64_t atHints(const Expr &size);

/// A size that is at least `expr` for every value of its indices.
Expr maximumOverIndices(const Expr &expr);
/// Likewise but looser: it never falls as a symbol that cannot be negative grows.
Expr upperBound(const Expr &expr);

/// In the syntax of sizes; conditions read `(a >= b)` and `(a == b)`.
std::string toString(const Expr &expr);

} // namespace fusec

template <> struct std::hash<fusec::Expr> {
  size_t operator()(const fusec::Expr &expr) const { return expr.hash(); }
};
