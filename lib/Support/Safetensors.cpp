// The safetensors format: a 64-bit length, a JSON header of that length, then the elements.
#include "fusec/Support/Error.h"
#include "fusec/Support/Tensor.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

namespace fusec {
namespace {

using nlohmann::json;

/// In the order of `DType`.
constexpr std::array<std::string_view, 14> typeNames{"BOOL", "U8",      "I8",      "I16", "I32",
                                                     "I64",  "F8_E4M3", "F8_E5M2", "F16", "BF16",
                                                     "F32",  "F64",     "C64",     "C128"};

DType readType(const json &entry) {
  auto field = entry.find("dtype");
  if (field == entry.end() || !field->is_string())
    fail({}, "has no dtype");
  const auto &name = field->get_ref<const std::string &>();
  const auto *found = std::ranges::find(typeNames, name);
  if (found == typeNames.end())
    fail({}, "has the unsupported dtype '{}'", name);
  return static_cast<DType>(found - typeNames.begin());
}

std::vector<int64_t> readSizes(const json &entry, const char *key) {
  auto isSize = [](const json &item) {
    return item.is_number_unsigned() && item.get<int64_t>() >= 0;
  };
  auto field = entry.find(key);
  if (field == entry.end() || !field->is_array() ||
      !std::all_of(field->begin(), field->end(), isSize))
    fail({}, "needs a list of sizes for its '{}'", key);
  return field->get<std::vector<int64_t>>();
}

Tensor readTensor(const json &entry, std::string_view data) {
  Tensor tensor{readType(entry), readSizes(entry, "shape")};
  std::vector<int64_t> ends = readSizes(entry, "data_offsets");
  if (ends.size() != 2 || ends[0] > ends[1] || ends[1] > std::ssize(data))
    fail({}, "lies outside the file's {} bytes of data", data.size());
  if (byteSize(tensor.type, tensor.shape) != ends[1] - ends[0])
    fail({}, "has {} bytes, which does not fit its dtype and shape", ends[1] - ends[0]);
  tensor.bytes = data.substr(ends[0], ends[1] - ends[0]);
  return tensor;
}

json parseHeader(std::string_view text, std::string_view fileName) {
  std::set<std::string> names;
  const auto checkName = [&](int depth, json::parse_event_t event, const json &name) {
    if (depth == 1 && event == json::parse_event_t::key && !names.insert(name).second)
      fail({}, "'{}' has two tensors named '{}'", fileName, name.get<std::string>());
    return true;
  };
  json header = json::parse(text, checkName, /*allow_exceptions=*/false);
  if (!header.is_object())
    fail({}, "'{}' is not a safetensors file: its header is not a JSON object", fileName);
  header.erase("__metadata__");
  return header;
}

} // namespace

NamedTensors parseSafetensors(std::string_view contents, std::string_view fileName) {
  uint64_t length = 0;
  if (contents.size() < sizeof length)
    fail({}, "'{}' is too short for a safetensors file", fileName);
  std::memcpy(&length, contents.data(), sizeof length);
  contents.remove_prefix(sizeof length);
  if (length > contents.size())
    fail({}, "'{}' is not a safetensors file: its header runs past its end", fileName);
  const json header = parseHeader(contents.substr(0, length), fileName);
  contents.remove_prefix(length);

  NamedTensors tensors;
  size_t total = 0;
  for (auto entry = header.begin(); entry != header.end(); ++entry) {
    try {
      total += (tensors[entry.key()] = readTensor(entry.value(), contents)).bytes.size();
      // Or else a small file could fill the memory.
      if (total > contents.size())
        fail({}, "overlaps another");
    } catch (const Error &error) {
      fail({}, "in '{}', the tensor '{}' {}", fileName, entry.key(), error.what());
    }
  }
  return tensors;
}

std::string toSafetensors(const NamedTensors &tensors) {
  // The widest elements go first, which aligns every tensor without the gaps that the format bars.
  std::vector<const NamedTensors::value_type *> order;
  for (int width = byteSize(DType::C128); width > 0; width /= 2)
    for (const auto &entry : tensors)
      if (byteSize(entry.second.type) == width)
        order.push_back(&entry);

  json header = json::object();
  size_t end = 0;
  for (const auto *entry : order) {
    const auto &[name, tensor] = *entry;
    header[name] = {{"dtype", typeNames[static_cast<size_t>(tensor.type)]},
                    {"shape", tensor.shape},
                    {"data_offsets", {end, end + tensor.bytes.size()}}};
    end += tensor.bytes.size();
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');

  std::string contents = Tensor::of({DType::I64, text.size()}).bytes + text;
  contents.reserve(contents.size() + end);
  for (const auto *entry : order)
    contents += entry->second.bytes;
  return contents;
}

} // namespace fusec
