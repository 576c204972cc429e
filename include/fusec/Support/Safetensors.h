// The safetensors format: a 64-bit length, a JSON header of that length, then the elements.
#pragma once

#include "fusec/Support/Tensor.h"

namespace fusec {

/// A view of a file's contents. Every failure is an `Error` that names the file.
class Safetensors {
public:
  /// Reads only the header.
  Safetensors(std::string_view contents, std::string fileName);

  std::vector<std::string> names() const;
  /// Copies a tensor, if there is one of that name. Only now is a dtype that fusec lacks an error.
  std::optional<Tensor> read(std::string_view name) const;

private:
  struct Entry {
    std::string dtype;
    std::vector<int64_t> shape;
    std::string_view bytes;
  };

  std::string fileName;
  std::map<std::string, Entry, std::less<>> entries;
};

/// The format has no name for c128, which is written as "C128".
std::string toSafetensors(const NamedTensors &tensors);

/// A tensor whose elements lie elsewhere.
struct TensorView {
  std::string name;
  DType type = DType::F32;
  std::vector<int64_t> shape;
  std::string_view bytes;
};

/// The start of a file of these tensors, whose bytes must follow in the order that this gives them.
std::string safetensorsHeader(std::vector<TensorView> &tensors,
                              const std::map<std::string, std::string> &metadata = {});

} // namespace fusec
