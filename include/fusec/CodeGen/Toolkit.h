// Finds the parts of the CUDA toolkit that fusec uses.
#pragma once

#include "fusec/CodeGen/Architectures.h"

#include <filesystem>
#include <map>

namespace fusec {

struct CudaProgram {
  std::filesystem::path path;
  std::optional<CudaRelease> release; ///< Nothing if its `--version` does not say.
};

/// Each part is looked for when it is asked for, and a missing one is an `Error` that says what to
/// install. A root is a toolkit's folder, or a folder into which NVIDIA's wheels were installed.
class Toolkit {
public:
  /// Uses only `cudaPath` unless it is empty. Otherwise tries CUDA_HOME, CUDA_PATH, each ptxas on
  /// PATH, /usr/local/cuda, /opt/cuda and the folder `cuda` beside this program's own. Passes over
  /// programs that are older than `oldestCuda`, or that do not know one of `targets`.
  explicit Toolkit(const std::filesystem::path &cudaPath = {}, std::vector<Target> targets = {});

  CudaProgram ptxas() const;
  CudaProgram fatbinary() const;
  std::filesystem::path libdevice() const;
  bool hasFatbinary() const;
  /// That of ptxas, if there is one that says.
  std::optional<CudaRelease> release() const;

private:
  struct Search {
    std::optional<CudaProgram> found;
    std::string passedOver; ///< For a message: each program that will not do, and why.
  };

  std::vector<std::filesystem::path> findAll(const std::filesystem::path &part) const;
  const Search &search(const std::string &program) const;
  CudaProgram require(const std::string &program) const;
  [[noreturn]] void failToFind(const std::string &part, std::string_view wheel) const;

  std::vector<std::filesystem::path> roots;
  std::vector<Target> targets;
  mutable std::map<std::string, Search> searches; ///< Each costs a process.
};

} // namespace fusec
