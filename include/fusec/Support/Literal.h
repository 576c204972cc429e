// One element of a real dtype.
#pragma once

#include "fusec/Support/DType.h"

#include <string>

namespace fusec {

struct Literal {
  DType type = DType::Bool;
  uint64_t bits = 0; ///< The element as it lies in memory, zero-extended.

  /// Converts as `ScalarOp::Convert` does from f64 or i64.
  static Literal ofFloat(DType type, double value);
  static Literal ofInt(DType type, int64_t value);
  /// The ends of the type's order: infinities where it has them.
  static Literal lowest(DType type);
  static Literal highest(DType type);

  double toFloat() const;
  int64_t toInt() const;

  bool operator==(const Literal &) const = default;
};

/// The shortest text that reads back as the same value.
std::string toString(const Literal &literal);

} // namespace fusec
