// Plans equal work once: the layers of a model differ only in their tensors.
#pragma once

#include "Emit/Buffers.h"

#include <unordered_map>

namespace fusec {

class PlanCache {
public:
  explicit PlanCache(Buffers &buffers) : buffers(buffers) {}

  /// What `plan` gives for `nests`. If equal nests over equal tensors were planned before with the
  /// same `method`, it is not called: their steps are copied, with these nests' buffers.
  Steps get(int method, std::span<const Nest> nests, const std::function<Steps()> &plan);

private:
  /// Nests whose tensors are numbered by their rank among those that the nests touch.
  struct Pattern {
    int method = 0;
    std::vector<Nest> nests;
    std::vector<NestTensor> tensors;
    std::vector<int> owners, alignments;
  };

  struct Entry {
    Pattern pattern;
    std::vector<int> tensors; ///< The pattern's, and then the temporaries that planning added.
    Steps steps;
  };

  std::vector<int> tensorsOf(std::span<const Nest> nests) const;
  Pattern patternOf(int method, std::span<const Nest> nests, std::span<const int> tensors) const;
  static bool areEqual(const Pattern &a, const Pattern &b);
  Steps copyOf(const Entry &entry, std::vector<int> tensors);

  Buffers &buffers;
  std::unordered_multimap<size_t, Entry> entries;
};

} // namespace fusec
