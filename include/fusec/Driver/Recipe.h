// The emulator runs kernels from their IR. So a stub for it holds what it takes to compile them
// again.
#pragma once

#include "fusec/Kernel/Module.h"
#include "fusec/Support/Source.h"

namespace fusec {

/// `command` is the compiler's arguments, of which only those that bear on the code count.
std::string writeRecipe(const SourceFile &source, const std::vector<std::string> &command);

/// The module for the architecture `sm`. Throws an `Error` with the message that fusec would print.
Module followRecipe(std::string_view recipe, int sm);

} // namespace fusec
