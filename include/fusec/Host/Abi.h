// The C names of a module's functions, statuses and arguments, and the layout of its structs.
#pragma once

#include "fusec/Kernel/Module.h"

namespace fusec::host {

/// A member of a struct.
struct Field {
  std::string name; ///< In the graph.
  std::string identifier;
  std::string type; ///< As C spells it.
  int count = 1;    ///< A complex scalar is an array of two.
  std::string description;
  int offset = 0; ///< In bytes, on the 64-bit systems that CUDA runs on.
};

struct Struct {
  std::vector<Field> fields;
  int bytes = 1, alignment = 1;

  /// A field that the stub itself adds, such as `seed`; null if there is none.
  const Field *own(std::string_view identifier) const;
};

/// The state: each tensor and each symbol in their shapes, over all entries.
struct StateAbi : Struct {
  std::vector<Parameter> tensors; ///< The first fields.
  std::vector<Symbol> symbols;    ///< The next.
};

/// A field of the arguments or of the state.
struct FieldRef {
  const Field *field = nullptr; ///< Null for a weight.
  bool isInState = false;
};

struct EntryAbi : Struct {
  const Interface *interface = nullptr;
  std::string prefix; ///< Of its functions and its struct.
  std::vector<FieldRef> inputs, outputs;
  std::map<std::string, FieldRef> symbols;                ///< With the integer host scalars.
  std::map<std::string, FieldRef> externs, communicators; ///< By function, and by group.
  int firstRequirement = 0;                               ///< Its status.
};

struct Status {
  std::string identifier;
  int value = 0;
  std::string message;
};

/// The module must outlive it.
class Abi {
public:
  explicit Abi(const Module &module);
  Abi(const Abi &) = delete;
  Abi &operator=(const Abi &) = delete;

  /// Replaces `$name` by the prefix, `$NAME` by that in capitals, and `$call` by the entry's.
  std::string expand(std::string_view code, const EntryAbi *entry = nullptr) const;
  bool hasState() const { return !state.tensors.empty(); }

  const Module &module;
  std::string prefix;
  StateAbi state;
  std::vector<EntryAbi> entries, preparations;
  std::vector<Status> statuses; ///< The last is the base of the driver's errors.

private:
  void describeState();
  EntryAbi describeEntry(const Interface &interface) const;
  void addStatuses();
};

} // namespace fusec::host
