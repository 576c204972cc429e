// The C names of a graph's functions, statuses and arguments.
#pragma once

#include "fusec/Graph/Interface.h"

namespace fusec::host {

/// A member of the struct of arguments.
struct Field {
  std::string name; ///< In the graph.
  std::string identifier;
  std::string type; ///< As C spells it.
  int count = 1;    ///< A complex scalar is an array of two.
  std::string description;
};

struct Status {
  std::string identifier;
  int value = 0;
  std::string message;
};

class Abi {
public:
  explicit Abi(const Interface &interface);

  const Field &input(int index) const { return fields[index]; }
  const Field &output(int index) const { return fields[interface.inputs.size() + index]; }
  /// A symbol, or an integer host scalar.
  const Field &symbol(const std::string &name) const { return fields[symbolFields.at(name)]; }
  const Status &requirement(size_t index) const { return statuses[firstRequirement + index]; }

  /// Replaces `$name` by the prefix, and `$NAME` by the prefix in capitals.
  std::string expand(std::string_view code) const;

  const Interface &interface;
  std::string prefix;
  std::vector<Field> fields;    ///< Inputs, outputs, symbols, then the stub's own.
  std::vector<Status> statuses; ///< The last is the base of the driver's errors.

private:
  void addFields();
  void nameFields();
  void addStatuses();

  std::map<std::string, size_t> symbolFields;
  size_t firstRequirement = 0;
};

} // namespace fusec::host
