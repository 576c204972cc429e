// The reference interpreter, which runs a primitive graph one node at a time.
#pragma once

#include "fusec/Graph/Graph.h"
#include "fusec/Support/Options.h"
#include "fusec/Support/Tensor.h"

namespace fusec {

/// What a graph runs on, whatever the device. Tensors are in logical order.
struct RunArguments {
  SymbolValues symbols;       ///< With the integer host scalars.
  std::vector<Tensor> inputs; ///< One for each input. A host scalar is 0-d bool, i64, f64 or c128.
  uint64_t seed = 0;
  uint64_t offset = 0;
};

struct Outcome {
  std::vector<Tensor> outputs;
  std::map<int, Tensor> updatedInputs; ///< By the input's index.
  bool statusSet = false;              ///< Whether an assertion set `device_status`.
};

/// How the interpreter rounds.
struct Arithmetic {
  enum class Kind : uint8_t {
    /// Each operation rounds correctly to its own type, and sums are pairwise.
    Eager,
    /// Floats are computed and returned in f64. Only a Convert that narrows still rounds.
    Wide,
    /// As Eager, but with a random draw of the liberties that a GPU may take: functions err within
    /// their accuracy, products round either way, and sums run in another order.
    Perturbed,
  };
  Kind kind = Kind::Eager;
  uint64_t draw = 0; ///< Seeds the perturbations.
  Options options;   ///< `fastMath` and `tf32` allow larger ones.
};

/// A failed assertion that does not set the status throws an `Error`.
Outcome interpret(const Graph &graph, const RunArguments &arguments,
                  const Arithmetic &arithmetic = {});

} // namespace fusec
