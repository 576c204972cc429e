// Questions about an attention.
#include "Attention.h"

namespace fusec {

std::vector<int> Attention::resultAxes() const {
  if (!gradient)
    return {columnAxis()};
  std::vector<int> axes;
  for (const Gradient::Sum &sum : gradient->sums)
    axes.push_back(sum.takesKeys ? depthAxis() : columnAxis());
  return axes;
}

bool Attention::needsLoads(Value root) const {
  const std::vector<bool> needed = neededBy(nest, {&root.node, 1});
  for (size_t number = 0; number < needed.size(); ++number)
    if (needed[number] && nest.ops[number].as<nest::Load>())
      return true;
  return false;
}

} // namespace fusec
