// What a model has that cannot be imported, gathered so that one message tells it all.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fusec::onnx {

class Refusals {
public:
  /// `kind` is an op, or "input" or "output", and `name` tells which one.
  void add(std::string_view kind, std::string_view name, std::string_view reason);
  /// Throws an `Error` with a line for each kind and reason, if there are any.
  void throwIfAny() const;

private:
  struct Group {
    std::string kind, reason;
    std::vector<std::string> names; ///< The first few.
    size_t count = 0;
  };

  std::vector<Group> groups;
  size_t ungrouped = 0; ///< Those that came after the last group that is shown.
};

} // namespace fusec::onnx
