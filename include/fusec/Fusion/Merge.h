// Joining two nests into one.
#pragma once

#include "fusec/Fusion/Nest.h"

namespace fusec {

/// One nest that does the work of `first` and then `second`, or why there is none. What `second`
/// loads from `first` is passed directly, and only tensors that `isWanted` are still stored.
/// Unless it has a contraction, the result has a form.
std::variant<Nest, std::string> merge(const Nest &first, const Nest &second,
                                      const std::vector<NestTensor> &tensors,
                                      const std::function<bool(int tensor)> &isWanted);

} // namespace fusec
