// The C with which a stub calls cuBLASLt, for `Abi::expand`.
#pragma once

#include "fusec/Support/DType.h"

#include <string_view>

namespace fusec::host {

/// Defines `open_library` and `close_library`, and if the library is used, `struct product`,
/// `find_algorithm` and `multiply`. Needs the runtime's types.
std::string_view libraryCode(bool isUsed);

/// The type's `cudaDataType`.
std::string_view libraryTypeName(DType type);

} // namespace fusec::host
