// How a module's weights get from a checkpoint to the tensors that its entries read.
#pragma once

#include "fusec/Graph/Interface.h"

namespace fusec {

/// Of each tensor that has no parent, in bytes. The runtime copies a weight that has less.
constexpr int weightAlignment = 16;

/// A tensor that is made once, when the weights are loaded. It is a weight as it is, or the result
/// of a preparation, or else the tensors that have it as their parent, with zeros after them.
struct PreparedTensor {
  std::string name;
  int64_t bytes = 0;
  int parent = -1;    ///< A tensor that this one lies within,
  int64_t offset = 0; ///< at so many bytes from its start.
  int weight = -1;
  int preparation = -1;     ///< A graph with one output.
  std::vector<int> sources; ///< The weights that are the preparation's inputs.
};

struct WeightLayout {
  std::vector<Parameter> weights; ///< Those that some entry needs. Their shapes are constant.
  std::vector<PreparedTensor> tensors;
};

std::string toString(const WeightLayout &layout);

} // namespace fusec
