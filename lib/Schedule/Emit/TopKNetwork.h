// Orders short lists of integer keys in registers, largest first.
#pragma once

#include "KernelBuilder.h"

namespace fusec {

class TopKNetwork {
public:
  /// Small keys are i64 below 2^52. The lowest i64 may stand among them, and counts as 0.
  TopKNetwork(KernelBuilder &b, bool hasSmallKeys)
      : b(b), usesDoubles(hasSmallKeys && b.target.hasFastDoubles()) {}

  std::vector<Reg> sort(std::vector<Reg> keys) const;
  /// The larger half of two ordered lists of one length, a power of two.
  std::vector<Reg> merge(std::vector<Reg> keys, const std::vector<Reg> &others) const;

private:
  void exchange(Reg &larger, Reg &smaller) const;

  KernelBuilder &b;
  bool usesDoubles;
};

} // namespace fusec
