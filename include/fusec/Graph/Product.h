// Finds the matrix products of a primitive graph: sums of two broadcast views multiplied.
#pragma once

#include "fusec/Graph/Windows.h"
#include "fusec/Support/Options.h"

#include <set>

namespace fusec {

struct GraphProduct {
  struct Factor {
    Value view, source;
    /// Whether each element meets more than a few of the other factor, at all sizes but 0.
    bool isReused = false;
    std::optional<GraphWindow> window; ///< As of a convolution.
  };
  std::vector<Factor> factors;
  bool isBatched = false;          ///< Whether the factors share an axis that is not summed.
  std::optional<DType> factorType; ///< Set if it can have enough rows and columns for tiles.
};

std::optional<GraphProduct> findProduct(const Graph &graph, const Node &node,
                                        const Options &options);

/// Whether large products of that type go to cuBLASLt on every target.
bool expectsLibrary(DType factorType, const Options &options);

/// The quantized tensors that `factor` is decoded from, if all its other sources are small, as
/// scales are.
std::optional<std::vector<Value>> findCodes(const Graph &graph, Value factor);

/// The number of elements that a Reduce combines, if it is small enough to be written out.
std::optional<int64_t> unrolledLength(const Graph &graph, const Node &node);

/// The axes of a view that its source varies along.
std::set<int> axesUsed(const Node &view);

/// The view that `value` is, widened or not.
Value viewBehind(const Graph &graph, Value value);

} // namespace fusec
