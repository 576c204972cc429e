// Tensors on disk, of which only those that are asked for are read.
#pragma once

#include "fusec/Support/Files.h"
#include "fusec/Support/Safetensors.h"

namespace fusec {

/// A safetensors file or, if the path ends in `.json`, the index of a checkpoint in several shards.
/// Every failure is an `Error` that names the file.
class TensorFile {
public:
  explicit TensorFile(std::string path);

  std::vector<std::string> names() const;
  /// The tensor, if there is one of that name. Its shard is opened now.
  std::optional<Tensor> read(std::string_view name);
  /// The file itself, and the shards that `read` has opened.
  std::vector<std::string> filesRead() const;

private:
  struct Shard {
    explicit Shard(const std::string &path);

    MappedFile file;
    Safetensors tensors;
  };

  void readIndex();
  const Safetensors &open(const std::string &shardPath);

  std::string path;
  std::map<std::string, std::string, std::less<>> shardPaths; ///< By the tensor's name.
  std::map<std::string, Shard> shards;                        ///< By path.
};

} // namespace fusec
