// Reads a module's weights into the host's memory, by the code that its stub has for that.
#pragma once

#include "fusec/Kernel/Module.h"
#include "fusec/Support/Tensor.h"

namespace fusec {

/// `path` is as for the stub's `load_weights`. Adds the files that it opens to `filesRead`.
NamedTensors readCheckpoint(const Module &module, const std::string &path,
                            std::vector<std::string> &filesRead);

} // namespace fusec
