// Wraps the runtime's checkpoint reader, and turns its statuses into exceptions.
#include "Checkpoint.h"

#include "Positions.h"
#include "fusec/Host/Tables.h"
#include "fusec/Runtime/Checkpoint.h"

#include <array>
#include <cstring>

namespace fusec {

NamedTensors readCheckpoint(const Module &module, const std::string &path,
                            std::vector<std::string> &filesRead) {
  if (!module.weights)
    fail({}, "the graph declares no weights to read from '{}'", path);
  const host::Tables tables = host::encodeTables(host::Abi(module));
  std::array<char, RtDetailBytes> detail{};
  const auto check = [&](int status) {
    if (status == RtErrorOutOfMemory)
      throw std::bad_alloc();
    if (status != RtSuccess)
      fail({}, "{}{}", status == RtErrorWeights ? "in '" + path + "': " : "", detail.data());
  };
  RtCheckpoint checkpoint;
  const int opened =
      rtOpenCheckpoint(&checkpoint, tables.words.data(), path.c_str(), detail.data());
  const std::unique_ptr<RtCheckpoint, void (*)(RtCheckpoint *)> closer(&checkpoint,
                                                                       rtCloseCheckpoint);
  check(opened);
  filesRead.push_back(path);
  filesRead.insert(filesRead.end(), checkpoint.paths, checkpoint.paths + checkpoint.pathCount);

  NamedTensors tensors;
  int number = 0;
  for (const Parameter &weight : module.weights->weights) {
    Tensor &tensor = tensors[weight.name] = Tensor::zeros(weight.type, extentsOf(weight.shape, {}));
    const auto take = [](void *to, size_t offset, const void *data, size_t bytes) {
      std::memcpy(static_cast<char *>(to) + offset, data, bytes);
      return 0;
    };
    check(rtReadWeight(&checkpoint, number++, take, tensor.bytes.data()));
  }
  return tensors;
}

} // namespace fusec
