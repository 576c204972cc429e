// Finds the parts of the CUDA toolkit that fusec uses.
#include "fusec/CodeGen/Toolkit.h"

#include "fusec/Support/Error.h"

#include <fmt/ranges.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Program.h>

#include <cstdlib>

namespace fusec {

namespace fs = std::filesystem;

Toolkit::Toolkit(const std::optional<fs::path> &cudaPath) {
  if (cudaPath) {
    roots = {*cudaPath};
    return;
  }
  for (const char *variable : {"CUDA_HOME", "CUDA_PATH"})
    if (const char *value = std::getenv(variable); value && *value)
      roots.emplace_back(value);
  if (const llvm::ErrorOr<std::string> program = llvm::sys::findProgramByName("ptxas"))
    roots.push_back(fs::weakly_canonical(*program).parent_path().parent_path());
  roots.emplace_back("/usr/local/cuda");
  roots.emplace_back("/opt/cuda");
  const fs::path self = llvm::sys::fs::getMainExecutable(nullptr, nullptr);
  roots.push_back(self.parent_path().parent_path() / "cuda");
}

fs::path Toolkit::ptxas() const { return find("bin/ptxas", "nvidia-cuda-nvcc"); }
fs::path Toolkit::fatbinary() const { return find("bin/fatbinary", "nvidia-cuda-nvcc"); }
fs::path Toolkit::libdevice() const {
  return find("nvvm/libdevice/libdevice.10.bc", "nvidia-nvvm");
}

bool Toolkit::hasFatbinary() const { return search("bin/fatbinary").has_value(); }

std::optional<fs::path> Toolkit::search(const fs::path &part) const {
  for (const fs::path &root : roots)
    // A toolkit, the wheels of CUDA 13 and of CUDA 12, and Debian's package under /usr.
    for (const char *layout : {"", "nvidia/cu13", "nvidia/cuda_nvcc", "lib/cuda"})
      if (std::error_code ignored; fs::is_regular_file(root / layout / part, ignored))
        return root / layout / part;
  return std::nullopt;
}

fs::path Toolkit::find(const fs::path &part, std::string_view wheel) const {
  if (std::optional<fs::path> found = search(part))
    return *found;
  const std::vector<std::string> searched(roots.begin(), roots.end());
  fail({},
       "cannot find {} in {}; install the CUDA toolkit, or run `pip install --target DIR {}` and "
       "pass --cuda-path DIR",
       part.string(), fmt::join(searched, ", "), wheel);
}

} // namespace fusec
