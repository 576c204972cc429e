// Chooses the sizes and the inputs of a run.
#pragma once

#include "fusec/Graph/OpGraph.h"
#include "fusec/Run/Reference.h"

namespace fusec {

class TensorFile;

struct InputOptions {
  std::optional<NamedTensors> tensors; ///< Without them or a file, the inputs are random.
  SymbolValues sizes;                  ///< For symbols that the tensors' shapes leave open.
  /// Host scalars as JSON: a number, a boolean, "inf", "-inf", "nan" or {"re": 1, "im": 2}.
  std::map<std::string, std::string> scalars;
  uint64_t seed = 0; ///< Of random ops and of random inputs.
  uint64_t offset = 0;
  TensorFile *file = nullptr; ///< In place of `tensors`. Only the inputs are read from it.
  NamedTensors weights;       ///< Those that are settled, whatever the other inputs are.
};

/// `source` gives the ranges of random inputs, and `fixed` the symbols that `-D` took out of the
/// interface. What does not fit the interface is an `Error`.
RunArguments makeArguments(const Interface &interface, const OpGraph &source,
                           const InputOptions &options, const SymbolValues &fixed = {});

} // namespace fusec
