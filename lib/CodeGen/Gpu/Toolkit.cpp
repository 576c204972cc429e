// Finds the parts of the CUDA toolkit that fusec uses.
#include "fusec/CodeGen/Toolkit.h"

#include "fusec/Support/Error.h"
#include "fusec/Support/Process.h"

#include <fmt/ranges.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>

#include <algorithm>
#include <cstdlib>

namespace fs = std::filesystem;

namespace fusec {
namespace {

llvm::StringRef environment(const char *variable) { return std::getenv(variable); }

bool isFile(const fs::path &path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

/// Reads the line "Cuda compilation tools, release 12.6, V12.6.85".
std::optional<CudaRelease> releaseOf(const fs::path &program) {
  const std::string output = runProgram({program, "--version"}).output;
  llvm::StringRef text = llvm::StringRef(output).split("release ").second;
  CudaRelease release;
  if (text.consumeInteger(10, release.major) || !text.consume_front(".") ||
      text.consumeInteger(10, release.minor))
    return std::nullopt;
  return release;
}

std::string toString(CudaRelease release) {
  return fmt::format("CUDA {}.{}", release.major, release.minor);
}

/// Why a program of this release will not do, or nothing.
std::string objectionTo(CudaRelease release, std::span<const Target> targets) {
  for (const Target &target : targets) {
    const Architecture &architecture = architectureOf(target);
    if (architecture.droppedIn && release >= *architecture.droppedIn)
      return fmt::format("{} dropped sm_{}", toString(*architecture.droppedIn), target.sm);
    if (release < architecture.firstRelease && architecture.firstRelease > oldestCuda)
      return fmt::format("sm_{} needs {} or later", target.sm, toString(architecture.firstRelease));
  }
  return release < oldestCuda ? fmt::format("fusec needs {} or later", toString(oldestCuda)) : "";
}

} // namespace

Toolkit::Toolkit(const fs::path &cudaPath, std::vector<Target> targets)
    : targets(std::move(targets)) {
  if (!cudaPath.empty()) {
    roots = {cudaPath};
    return;
  }
  const auto add = [&](const fs::path &root) {
    if (!root.empty() && std::ranges::find(roots, root) == roots.end())
      roots.push_back(root);
  };
  add(environment("CUDA_HOME").str());
  add(environment("CUDA_PATH").str());
  for (const llvm::StringRef folder : llvm::split(environment("PATH"), ':'))
    if (const fs::path program = fs::path(folder.str()) / "ptxas";
        !folder.empty() && isFile(program))
      add(fs::weakly_canonical(program).parent_path().parent_path());
  add("/usr/local/cuda");
  add("/opt/cuda");
  const fs::path self = llvm::sys::fs::getMainExecutable(nullptr, nullptr);
  add(self.parent_path().parent_path() / "cuda");
}

CudaProgram Toolkit::ptxas() const { return require("ptxas"); }
CudaProgram Toolkit::fatbinary() const { return require("fatbinary"); }
bool Toolkit::hasFatbinary() const { return search("fatbinary").found.has_value(); }

std::optional<CudaRelease> Toolkit::release() const {
  const std::optional<CudaProgram> &found = search("ptxas").found;
  return found ? found->release : std::nullopt;
}

fs::path Toolkit::libdevice() const {
  const fs::path part = "nvvm/libdevice/libdevice.10.bc";
  // Prefer the libdevice of the toolkit whose ptxas is used.
  if (const std::optional<CudaProgram> &found = search("ptxas").found)
    if (fs::path beside = found->path.parent_path().parent_path() / part; isFile(beside))
      return beside;
  const std::vector<fs::path> paths = findAll(part);
  if (paths.empty())
    failToFind(part, "nvidia-nvvm");
  return paths.front();
}

std::vector<fs::path> Toolkit::findAll(const fs::path &part) const {
  std::vector<fs::path> paths;
  for (const fs::path &root : roots)
    // A toolkit, the wheels of CUDA 13 and of CUDA 12, and Debian's package under /usr.
    for (const char *layout : {"", "nvidia/cu13", "nvidia/cuda_nvcc", "lib/cuda"})
      if (isFile(root / layout / part))
        paths.push_back(root / layout / part);
  return paths;
}

const Toolkit::Search &Toolkit::search(const std::string &program) const {
  const auto [entry, isNew] = searches.try_emplace(program);
  Search &search = entry->second;
  if (!isNew)
    return search;
  for (const fs::path &path : findAll("bin/" + program)) {
    const std::optional<CudaRelease> release = releaseOf(path);
    const std::string objection = release ? objectionTo(*release, targets) : "";
    if (objection.empty()) {
      search.found = {path, release};
      break;
    }
    search.passedOver +=
        fmt::format("{} is from {}, but {}; ", path.string(), toString(*release), objection);
  }
  return search;
}

CudaProgram Toolkit::require(const std::string &program) const {
  const auto &[found, passedOver] = search(program);
  if (found)
    return *found;
  if (passedOver.empty())
    failToFind("bin/" + program, "nvidia-cuda-nvcc");
  fail({},
       "{}install another CUDA toolkit, or run `pip install --target DIR nvidia-cuda-nvcc` and "
       "pass --cuda-path DIR",
       passedOver);
}

void Toolkit::failToFind(const std::string &part, std::string_view wheel) const {
  const std::vector<std::string> searched(roots.begin(), roots.end());
  fail({},
       "cannot find {} in {}; install the CUDA toolkit, or run `pip install --target DIR {}` and "
       "pass --cuda-path DIR",
       part, fmt::join(searched, ", "), wheel);
}

} // namespace fusec
