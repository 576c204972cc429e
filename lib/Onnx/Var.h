// The tensors of the graph that an import writes, and calls of fusec's ops on them.
#pragma once

#include "Known.h"
#include "fusec/Ops/Val.h"

#include <initializer_list>

namespace fusec::onnx {

class Emitter;
struct Definition;
struct Emitted;

/// A tensor, or none for an optional input that is left out.
class Var {
public:
  Var() = default;
  explicit Var(Definition *definition) : target(definition) {}

  explicit operator bool() const { return target != nullptr; }
  bool operator==(const Var &) const = default;

  DType type() const;
  const Shape &shape() const;
  int rank() const { return int(shape().size()); }
  /// An axis that may count from the end. Throws an `Error` for one that the tensor lacks.
  int axis(int64_t given) const;
  const Expr &size(int64_t given) const { return shape()[axis(given)]; }

  Var to(DType type) const;
  Var reshape(const Shape &shape) const;
  Var permute(const std::vector<int64_t> &order) const;
  Var transpose(int64_t a, int64_t b) const;
  Var unsqueeze(int64_t axis) const;
  Var narrow(int64_t axis, const Expr &start, const Expr &length) const;
  Var select(int64_t axis, const Expr &index) const;
  /// This vector or single element, shaped to broadcast along `axis` of a tensor of `rank` axes.
  Var along(int axis, int rank) const;

  /// Those of a small tensor that follows from constants and sizes.
  std::optional<Elements> elements() const;
  /// The call that made it, or null for an input or a weight.
  const Emitted *producer() const;
  Emitter &emitter() const;
  /// Throws an `Error` if there is no tensor.
  Definition &definition() const;

private:
  Definition *target = nullptr;
};

using Vars = std::vector<Var>;

/// An argument of a call. Braces make a list, and an absent `Var` is None.
struct Operand {
  using List = std::vector<Operand>;

  // NOLINTBEGIN(google-explicit-constructor)
  Operand() = default;
  Operand(Var x);
  Operand(Expr size);
  Operand(int number);
  Operand(int64_t number);
  Operand(double number);
  Operand(bool truth);
  Operand(Literal literal);
  Operand(DType type);
  Operand(const char *word);
  Operand(std::string word);
  Operand(std::initializer_list<Operand> items);
  Operand(List items);
  Operand(const Vars &items);
  Operand(const Shape &items);
  Operand(const std::vector<int64_t> &items);
  // NOLINTEND(google-explicit-constructor)
  // Out of line, since each of the many calls would otherwise hold its own copy of these.
  Operand(const Operand &);
  Operand &operator=(const Operand &);
  ~Operand();

  template <typename T> const T *as() const { return std::get_if<T>(&value); }

  std::variant<std::monostate, Var, Expr, double, bool, std::string, List> value;
};

struct KeywordOperand {
  const char *name;
  Operand value;
};

using Operands = std::initializer_list<Operand>;
using KeywordOperands = std::initializer_list<KeywordOperand>;

/// Calls an op that has a tensor among its arguments: `call("softmax", {x, -1})`.
Var call(const char *op, Operands args, KeywordOperands keywords = {});
Vars callMany(const char *op, Operands args, KeywordOperands keywords = {});

Var operator+(const Var &a, const Operand &b);
Var operator-(const Var &a, const Operand &b);
Var operator*(const Var &a, const Operand &b);
Var operator/(const Var &a, const Operand &b);

/// The integers from `first` to below `end`.
std::vector<int64_t> axisRange(int64_t first, int64_t end);

} // namespace fusec::onnx
