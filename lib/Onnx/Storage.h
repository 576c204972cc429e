// The memory behind a model's tensors, where that is not the model's own file.
#pragma once

#include "fusec/Support/Files.h"

#include <deque>
#include <filesystem>
#include <map>
#include <optional>

namespace fusec::onnx {

class Storage {
public:
  explicit Storage(std::optional<std::filesystem::path> modelPath)
      : modelPath(std::move(modelPath)) {}

  std::string_view keep(std::string bytes) { return decoded.emplace_back(std::move(bytes)); }
  /// A file of external data. Throws an `Error` for one outside the model's folder.
  std::string_view externalFile(std::string_view location);
  std::vector<std::string> filesRead() const;

private:
  std::optional<std::filesystem::path> modelPath;
  std::deque<std::string> decoded;
  std::map<std::string, MappedFile> files;
};

} // namespace fusec::onnx
