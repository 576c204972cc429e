// Values that pass from one iteration of a loop to the next.
#pragma once

#include "KernelBuilder.h"

namespace fusec {

/// Narrow neighbours of one type share a variable, and so stay packed as they were loaded.
class Carried {
public:
  Carried(KernelBuilder &b, std::span<const Reg> initial);

  std::vector<Reg> read() const;
  /// The values have the types of the initial ones.
  void write(std::span<const Reg> values) const;

private:
  struct Group {
    DType type;
    size_t count;
    int variable = 0;
  };

  Reg packed(std::span<const Reg> values) const;

  KernelBuilder &b;
  std::vector<Group> groups;
};

} // namespace fusec
