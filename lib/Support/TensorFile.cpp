// Finds tensors in a safetensors file, or in the shards that an index lists.
#include "fusec/Support/TensorFile.h"

#include "fusec/Support/Error.h"

#include <nlohmann/json.hpp>

#include <filesystem>

namespace fusec {
namespace {

std::string_view contentsOf(const MappedFile &file, const std::string &path) {
  if (file.contents().starts_with("version https://git-lfs"))
    fail({}, "'{}' is a Git LFS pointer; run `git lfs pull` to fetch the file", path);
  return file.contents();
}

} // namespace

TensorFile::Shard::Shard(const std::string &path)
    : file(path), tensors(contentsOf(file, path), path) {}

TensorFile::TensorFile(std::string path) : path(std::move(path)) {
  if (this->path.ends_with(".json"))
    readIndex();
  else
    for (const std::string &name : open(this->path).names())
      shardPaths[name] = this->path;
}

void TensorFile::readIndex() {
  const MappedFile file(path);
  const auto index =
      nlohmann::json::parse(contentsOf(file, path), nullptr, /*allow_exceptions=*/false);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object())
    fail({}, "'{}' is not an index of safetensors files: {}", path,
         index.is_discarded() ? "it is not valid JSON" : "it has no object 'weight_map'");
  // Links are not followed: in Hugging Face's cache, only the links have the shards' names.
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  for (auto item = map->begin(); item != map->end(); ++item) {
    if (!item->is_string())
      fail({}, "in '{}', the tensor '{}' needs the name of a file", path, item.key());
    shardPaths[item.key()] = folder / item->get<std::string>();
  }
}

const Safetensors &TensorFile::open(const std::string &shardPath) {
  return shards.try_emplace(shardPath, shardPath).first->second.tensors;
}

std::vector<std::string> TensorFile::names() const {
  std::vector<std::string> names;
  names.reserve(shardPaths.size());
  for (const auto &[name, shardPath] : shardPaths)
    names.push_back(name);
  return names;
}

std::optional<Tensor> TensorFile::read(std::string_view name) {
  const auto found = shardPaths.find(name);
  if (found == shardPaths.end())
    return std::nullopt;
  std::optional<Tensor> tensor = open(found->second).read(name);
  if (!tensor)
    fail({}, "'{}' puts the tensor '{}' in '{}', which lacks it", path, name, found->second);
  return tensor;
}

std::vector<std::string> TensorFile::filesRead() const {
  std::vector<std::string> paths{path};
  for (const auto &[shardPath, shard] : shards)
    if (shardPath != path)
      paths.push_back(shardPath);
  return paths;
}

} // namespace fusec
