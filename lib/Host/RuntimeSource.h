// The text of the runtime's files, which the build embeds.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace fusec::host {

struct RuntimeFile {
  std::string_view name; ///< Without its folder.
  std::string_view text;
};

std::span<const RuntimeFile> runtimeFiles();

/// The text of one, less the lines that would look for its neighbours.
std::string runtimeFile(std::string_view name);

} // namespace fusec::host
