// Picks the few tilings that a product's plan holds.
#pragma once

#include "CostModel.h"
#include "Rewrites.h"

namespace fusec {

/// A product as it was prepared for one engine.
struct Route {
  Route(MatmulChain chain, Engine engine, const std::vector<NestTensor> &tensors);

  MatmulChain chain;
  std::vector<Operand> operands;
  MatmulSizes sizes;
  MatmulTraits traits;
};

struct MatmulCandidate {
  const Route *route = nullptr;
  MatmulTiling tiling;
};

/// At most `most` of the candidates: the fastest at the hints, and then those that remove the worst
/// slowdowns at other sizes. Counts of rows up to `coveredRows` have other kernels.
std::vector<MatmulCandidate> chooseTilings(std::span<const MatmulCandidate> candidates,
                                           int64_t coveredRows, size_t most,
                                           const DeviceDescription &device);

} // namespace fusec
