// Maps the files of external data.
#include "Storage.h"

#include "fusec/Support/Error.h"

#include <algorithm>

namespace fs = std::filesystem;

namespace fusec::onnx {
namespace {

fs::path resolved(const fs::path &path) {
  std::error_code error;
  fs::path result = fs::canonical(path, error);
  if (error)
    fail({}, "cannot read '{}': {}", path.string(), error.message());
  return result;
}

bool liesWithin(const fs::path &file, const fs::path &folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
         folder.end();
}

} // namespace

std::string_view Storage::externalFile(std::string_view location) {
  if (!modelPath)
    fail({}, "the model has external data, so it must be read from a file");
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string_view::npos)
    fail({}, "the external data '{}' must lie in the model's folder", location);
  const fs::path folder = modelPath->has_parent_path() ? modelPath->parent_path() : ".";
  const fs::path path = folder / relative;
  if (const auto known = files.find(path.string()); known != files.end())
    return known->second.contents();

  // In a cache of downloads, the model and its data are both links into another folder.
  const fs::path target = resolved(path);
  if (!liesWithin(target, resolved(folder)) &&
      !liesWithin(target, resolved(*modelPath).parent_path()))
    fail({}, "the external data '{}' is a link that leaves the model's folder", location);
  if (std::error_code ignored; !fs::is_regular_file(target, ignored))
    fail({}, "the external data '{}' is not a regular file", location);
  return files.try_emplace(path.string(), target.string()).first->second.contents();
}

std::vector<std::string> Storage::filesRead() const {
  std::vector<std::string> paths;
  for (const auto &[path, file] : files)
    paths.push_back(path);
  return paths;
}

} // namespace fusec::onnx
