// What a caller of the compiled graph passes and receives. Every IR below the op graph carries it.
#pragma once

#include "fusec/Expr/Shape.h"
#include "fusec/Support/DType.h"
#include "fusec/Support/Error.h"

namespace fusec {

/// Where an input comes from.
enum class InputRole : uint8_t {
  Argument,
  Weight, ///< The module holds it, and it never changes.
  State,  ///< It outlives a launch, and entries share it.
};

/// As both forms of a graph spell the roles.
constexpr std::string_view inputRoleNames[] = {"input", "weight", "state"};

struct Parameter {
  std::string name;
  DType type = DType::F32;
  Shape shape;
  Shape strides; ///< In elements, one for each axis.
  /// Passed by value. An integer one is also a symbol of the same name, which `Interface::symbols`
  /// does not list.
  bool isHostScalar = false;
  bool isUpdated = false; ///< An input that the graph writes.
  SourceLoc loc;
  InputRole role = InputRole::Argument;
  std::vector<std::string> aliases; ///< Other names that a checkpoint may have for a weight.
  int prepared = -1; ///< A weight's place in `WeightLayout::tensors`, once weights are hoisted.
  int alignment = 1; ///< Bytes that its address is always a multiple of.
};

/// A condition on the symbols that a launch checks before it enqueues anything.
struct Requirement {
  Expr condition;
  std::string message;
  SourceLoc loc;
};

struct Interface {
  std::string name;
  std::vector<Symbol> symbols; ///< With their ranges and multiples, which a launch checks too.
  std::vector<Parameter> inputs;
  std::vector<Parameter> outputs;
  std::vector<Requirement> requirements;
  bool usesRandom = false;   ///< Takes `seed`, `offset` and `device_offset`.
  bool usesStatus = false;   ///< Takes `device_status`.
  bool synchronizes = false; ///< Has a while loop, before each round of which a launch waits.
  std::string entry;         ///< Empty in a graph without entries.
  std::vector<std::string> externs; ///< Takes a function for each, and `extern_context`.
  std::vector<std::string> groups;  ///< Takes a communicator for each.
};

/// Throws an `Error` unless each symbol has a value within its constraints and each requirement
/// holds.
void checkSymbols(const Interface &interface, const SymbolValues &symbols);

/// A number that the caller passes by value, other than a size.
struct HostValue {
  enum class Kind : uint8_t {
    Scalar, ///< A float (as f64) or bool input, or one part of a complex one.
    Seed,   ///< i64
    Offset, ///< i64. In graphs and nests it includes the device offset; as an argument it does not.
  };
  Kind kind = Kind::Scalar;
  int input = 0;
  int part = 0;

  bool operator==(const HostValue &) const = default;
};

} // namespace fusec
