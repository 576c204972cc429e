// Places temporaries in the workspace.
#pragma once

#include "fusec/Kernel/Plan.h"

namespace fusec {

/// Sets the offset of each workspace buffer, and the workspace's size. Buffers that are never alive
/// at once share their memory.
void planWorkspace(Plan &plan);

} // namespace fusec
