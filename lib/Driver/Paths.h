// File names.
#pragma once

#include <algorithm>
#include <cctype>
#include <string_view>

namespace fusec {

/// What messages call standard input.
constexpr std::string_view standardInputName = "<stdin>";

/// `extension` has its dot and is in lower case; the path may be in either.
inline bool hasExtension(std::string_view path, std::string_view extension) {
  return path.size() >= extension.size() &&
         std::ranges::equal(path.substr(path.size() - extension.size()), extension,
                            [](unsigned char a, char b) { return std::tolower(a) == b; });
}

} // namespace fusec
