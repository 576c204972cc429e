// The C that all stubs have in common, for `Abi::expand`.
#pragma once

#include "CFunction.h"

namespace fusec::host {

/// Needs the constant MOST_KERNELS.
std::string_view runtimeTypes();
/// Those in `used`, and those that they call.
std::string runtimeHelpers(const Helpers &used);
/// The public functions but `error_string`. Needs `libraryCode`, `check_arguments` and the array
/// `targets`.
std::string_view runtimeEntryPoints();

} // namespace fusec::host
