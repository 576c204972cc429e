// The reference interpreter, which runs a primitive graph one node at a time.
#pragma once

#include "fusec/Graph/Graph.h"
#include "fusec/Support/Tensor.h"

namespace fusec {

/// What a graph runs on, whatever the device. Tensors are in logical order.
struct Arguments {
  SymbolValues symbols;       ///< With the integer host scalars.
  std::vector<Tensor> inputs; ///< One for each input. A host scalar is 0-d bool, i64, f64 or c128.
  uint64_t seed = 0;
  uint64_t offset = 0;
};

struct Results {
  std::vector<Tensor> outputs;
  std::map<int, Tensor> updatedInputs; ///< By the input's index.
  bool statusSet = false;              ///< Whether an assertion set `device_status`.
};

enum class Precision : uint8_t {
  /// Each operation rounds to its own type, and sums are pairwise.
  Eager,
  /// Floats are computed and returned in f64. Only a Convert still rounds.
  Wide,
};

/// A failed assertion that does not set the status throws an `Error`.
Results interpret(const Graph &graph, const Arguments &arguments,
                  Precision precision = Precision::Eager);

} // namespace fusec
