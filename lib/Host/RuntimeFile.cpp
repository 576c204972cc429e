// A file of the runtime as generated C holds it.
#include "RuntimeSource.h"

#include <algorithm>
#include <sstream>

namespace fusec::host {

std::string runtimeFile(std::string_view name) {
  const auto file = std::ranges::find(runtimeFiles(), name, &RuntimeFile::name);
  std::istringstream lines{std::string(file->text)};
  std::string text = "\n";
  for (std::string line; std::getline(lines, line);)
    if (!line.starts_with("#include \"") && line != "#pragma once")
      text += line + '\n';
  return text;
}

} // namespace fusec::host
