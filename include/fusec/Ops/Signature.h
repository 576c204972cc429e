// ATen-style signatures, and the arguments that are matched against them.
#pragma once

#include "fusec/Ops/Tensors.h"

#include <array>

namespace fusec {

/// An argument. Numbers, sizes and tensors are all `Val`s.
struct Arg {
  using List = std::vector<Arg>;
  using None = std::monostate;

  // NOLINTBEGIN(google-explicit-constructor)
  Arg() = default;
  Arg(std::nullopt_t) {}
  Arg(Val value) : value(std::move(value)) {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  Arg(T number) : value(Val(number)) {}
  Arg(Expr size) : value(std::move(size)) {}
  Arg(DType type) : value(type) {}
  Arg(MemoryFormat format) : value(format) {}
  Arg(std::string word) : value(std::move(word)) {}
  Arg(const char *word) : value(std::string(word)) {}
  template <typename T>
  Arg(const std::vector<T> &items) : value(List(items.begin(), items.end())) {}
  template <typename T> Arg(const std::optional<T> &item) : Arg(item ? Arg(*item) : Arg()) {}
  // NOLINTEND(google-explicit-constructor)

  template <typename T> const T *as() const { return std::get_if<T>(&value); }

  /// Binding turns an `Expr` into a `Val`, and a string into what its parameter takes.
  std::variant<None, Val, Expr, DType, MemoryFormat, std::string, List> value;
  SourceLoc loc;
  std::string name; ///< The graph's name for the value, if it has one.
};

struct Keyword {
  std::string name;
  Arg value;
  SourceLoc loc = {};
};

enum class ParamKind : uint8_t {
  Tensor,
  Scalar,
  Int, ///< `int` and `SymInt`
  Float,
  Bool,
  Type,
  Format,
  String,
  Ignored, ///< Devices, layouts, generators, `pin_memory`, `non_blocking` and `requires_grad`
};

struct Param {
  std::string name;
  ParamKind kind = ParamKind::Tensor;
  bool isOptional = false;
  bool isList = false;
  bool hasOptionalItems = false;
  bool isNested = false; ///< `T[...]`: an item, or lists of them to any depth.
  int repeat = 0;        ///< The N of `int[N]`, for which one integer stands for N of them.
  bool isKeywordOnly = false;
  bool isAliased = false; ///< `Tensor(a)`: results may be views of it.
  bool isWritten = false; ///< `Tensor(a!)`
  std::optional<Arg> defaultValue;
};

/// In the order in which a name without one is looked up.
constexpr std::array<std::string_view, 6> opNamespaces{
    "aten", "prims", "quantized_decomposed", "_c10d_functional", "torchvision", "fusec"};

/// `[namespace.]name[.overload](parameters)[ -> results]`, where the namespace defaults to `aten`.
struct Signature {
  std::string space;
  std::string name;
  std::string overload;
  std::vector<Param> params;
  std::string tail; ///< The text from the opening bracket on.

  /// As a graph spells the op: `add`, `prims.add`.
  std::string opName() const;
};

Signature parseSignature(std::string_view text);
std::string toString(const Signature &signature);

} // namespace fusec
