// Finds at run time the keys that a mask shows to each row, if the mask is any tensor or formula.
#pragma once

#include "Attention.h"

namespace fusec {

/// A model's layers have one mask, and so share its summary.
class MaskSummaries {
public:
  explicit MaskSummaries(Buffers &buffers) : buffers(buffers) {}

  struct Use {
    Attention attention; ///< With bounds that the summary narrows. It needs fewer than 2^31 keys.
    Nest summary;
    bool isNew = false; ///< The summary has yet to run.
  };
  /// Nothing if the mask is not worth a pass of its own.
  std::optional<Use> summarize(const Attention &attention);

private:
  Buffers &buffers;
  std::vector<Nest> summaries;
};

} // namespace fusec
