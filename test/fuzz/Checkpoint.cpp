// libFuzzer's entry point for the stubs' reader of checkpoints. An input that starts with `{` is an
// index, a NUL and the shard "s".
#include "fusec/Runtime/Checkpoint.h"
#include "fusec/Host/Tables.h"
#include "fusec/Support/Files.h"

#include <array>
#include <fstream>

using namespace fusec;

namespace {

std::vector<int32_t> makeTables() {
  const WeightLayout layout{{{.name = "a", .type = DType::BF16, .shape = {2}, .aliases = {"b"}},
                             {.name = "é", .type = DType::I16}}};
  const Module module{{Plan{}}, {}, layout};
  return host::encodeTables(host::Abi(module)).words;
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  static const std::vector<int32_t> words = makeTables();
  static const TempDirectory folder;
  std::string_view input(data, size);
  const bool hasIndex = input.starts_with('{');
  if (hasIndex) {
    const std::string_view index = input.substr(0, input.find('\0'));
    std::ofstream(folder.file("i.json")) << index;
    input.remove_prefix(std::min(index.size() + 1, size));
  }
  std::ofstream(folder.file("s")) << input;

  RtCheckpoint checkpoint;
  std::array<char, RtDetailBytes> detail{};
  int status = rtOpenCheckpoint(&checkpoint, words.data(),
                                folder.file(hasIndex ? "i.json" : "s").c_str(), detail.data());
  const auto take = [](void *, size_t offset, const void *, size_t bytes) {
    ensure(offset + bytes <= 4, "a chunk lies within its weight");
    return 0;
  };
  for (int weight = 0; weight < 2 && status == RtSuccess; ++weight)
    status = rtReadWeight(&checkpoint, weight, take, nullptr);
  rtCloseCheckpoint(&checkpoint);
  ensure((status == RtSuccess) == (detail[0] == '\0'), "exactly the failures have a cause");
  return 0;
}
