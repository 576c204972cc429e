// Independent tasks, on all the cores that the process may use.
#pragma once

#include <cstddef>
#include <functional>

namespace fusec::codegen {

/// Runs `task` for each number below `count`, and waits for all. If some throw, this throws what
/// the lowest of them did.
void forEachInParallel(size_t count, const std::function<void(size_t)> &task);

} // namespace fusec::codegen
