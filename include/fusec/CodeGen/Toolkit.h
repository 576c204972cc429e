// Finds the parts of the CUDA toolkit that fusec uses.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

namespace fusec {

/// Each part is looked for when it is asked for, and a missing one is an `Error` that says what to
/// install. A root is a toolkit's folder, or a folder into which NVIDIA's wheels were installed.
class Toolkit {
public:
  /// Uses only `cudaPath` if there is one. Otherwise tries CUDA_HOME, CUDA_PATH, the ptxas on PATH,
  /// /usr/local/cuda, /opt/cuda and the folder `cuda` beside this program's own.
  explicit Toolkit(const std::optional<std::filesystem::path> &cudaPath = {});

  std::filesystem::path ptxas() const;
  std::filesystem::path fatbinary() const;
  std::filesystem::path libdevice() const;
  bool hasFatbinary() const;

private:
  std::optional<std::filesystem::path> search(const std::filesystem::path &part) const;
  std::filesystem::path find(const std::filesystem::path &part, std::string_view wheel) const;

  std::vector<std::filesystem::path> roots;
};

} // namespace fusec
