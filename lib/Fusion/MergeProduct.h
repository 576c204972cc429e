// Joining a matrix product with the nests around it.
#pragma once

#include "fusec/Fusion/Nest.h"
#include "fusec/Support/Options.h"

namespace fusec {

/// As `merge`, where either nest has a contraction.
std::variant<Nest, std::string> mergeWithProduct(const Nest &first, const Nest &second,
                                                 const std::vector<NestTensor> &tensors,
                                                 const std::function<bool(int tensor)> &isWanted,
                                                 const Options &options);

} // namespace fusec
