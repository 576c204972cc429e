// A module as the data that the runtime follows: see Runtime/Tables.h.
#pragma once

#include "fusec/Host/Abi.h"

namespace fusec::host {

struct Tables {
  std::vector<int32_t> words;
  std::string constants; ///< Those of all plans, each once.
};

/// The entries, kernels and buffers keep the numbers that the module gives them.
Tables encodeTables(const Abi &abi);

} // namespace fusec::host
