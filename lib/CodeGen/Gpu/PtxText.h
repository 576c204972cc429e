// Edits of the PTX that LLVM writes.
#pragma once

#include <span>
#include <string>

namespace fusec::codegen {

/// One module for several of the same target. No symbol may be defined in two.
std::string joinModules(std::span<const std::string> modules);

/// Drops the two comments that LLVM puts around each piece of inline assembly.
std::string withoutAssemblyMarks(std::string_view ptx);

/// Turns a module for a target such as sm_90a into one for sm_90, by dropping the kernels that need
/// the former. It must still have its marks.
std::string withoutSpecificKernels(std::string_view ptx, std::span<const std::string> kernels);

/// What the `.target` directive names, such as `sm_90a`.
std::string_view declaredTarget(std::string_view ptx);

} // namespace fusec::codegen
