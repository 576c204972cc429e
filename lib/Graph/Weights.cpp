// Prints what a module does with its weights.
#include "fusec/Graph/Weights.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace fusec {

std::string toString(const WeightLayout &layout) {
  std::string text;
  for (const PreparedTensor &tensor : layout.tensors) {
    std::vector<std::string_view> sources;
    sources.reserve(tensor.sources.size());
    for (int source : tensor.sources)
      sources.push_back(layout.weights[source].name);
    text += fmt::format("prepared {}: {} bytes", tensor.name, tensor.bytes);
    if (tensor.parent >= 0)
      text += fmt::format(" at {} of {}", tensor.offset, layout.tensors[tensor.parent].name);
    if (tensor.preparation >= 0)
      text += fmt::format(" = prepare_{}({})", tensor.preparation, fmt::join(sources, ", "));
    text += '\n';
  }
  return text;
}

} // namespace fusec
