// Reads and writes the safetensors format.
#include "fusec/Support/Safetensors.h"

#include "fusec/Support/Error.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <set>

namespace fusec {
namespace {

using nlohmann::json;

/// In the order of `DType`.
constexpr std::array<std::string_view, 17> typeNames{
    "BOOL",    "U8",      "U16", "U32",  "I8",  "I16", "I32", "I64", "F8_E4M3",
    "F8_E5M2", "F8_E8M0", "F16", "BF16", "F32", "F64", "C64", "C128"};

/// The format's own limit.
constexpr uint64_t maxHeaderBytes = 100'000'000;

std::optional<DType> typeNamed(std::string_view name) {
  const auto *found = std::ranges::find(typeNames, name);
  if (found == typeNames.end())
    return std::nullopt;
  return static_cast<DType>(found - typeNames.begin());
}

std::string readTypeName(const json &entry) {
  auto field = entry.find("dtype");
  if (field == entry.end() || !field->is_string())
    fail({}, "has no dtype");
  return field->get<std::string>();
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

std::string_view findBytes(const json &entry, std::string_view data) {
  const std::vector<int64_t> ends = readSizes(entry, "data_offsets");
  if (ends.size() != 2 || ends[0] > ends[1] || ends[1] > std::ssize(data))
    fail({}, "lies outside the file's {} bytes of data; was the file cut short?", data.size());
  return data.substr(ends[0], ends[1] - ends[0]);
}

/// Knows the files that people most often have in place of a safetensors file.
std::string_view explainBadLength(std::string_view contents) {
  if (contents.starts_with("PK\3\4"))
    return "it is a zip archive, as a PyTorch checkpoint is; save its tensors with "
           "safetensors.torch.save_file";
  if (contents.starts_with("\x80\2\x8a\n"))
    return "it is a pickle, as an old PyTorch checkpoint is; save its tensors with "
           "safetensors.torch.save_file";
  return contents.size() < sizeof(uint64_t) ? "it is too short" : "its header runs past its end";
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

Safetensors::Safetensors(std::string_view contents, std::string fileName)
    : fileName(std::move(fileName)) {
  uint64_t length = 0;
  contents.copy(reinterpret_cast<char *>(&length), sizeof length);
  if (contents.size() < sizeof length || length > contents.size() - sizeof length ||
      length > maxHeaderBytes)
    fail({}, "'{}' is not a safetensors file: {}", this->fileName, explainBadLength(contents));
  const json header = parseHeader(contents.substr(sizeof length, length), this->fileName);
  const std::string_view data = contents.substr(sizeof length + length);

  size_t total = 0;
  for (auto item = header.begin(); item != header.end(); ++item) {
    try {
      Entry &entry = entries[item.key()];
      entry.dtype = readTypeName(*item);
      entry.shape = readSizes(*item, "shape");
      entry.bytes = findBytes(*item, data);
      const std::optional<DType> type = typeNamed(entry.dtype);
      if (type && byteSize(*type, entry.shape) != std::ssize(entry.bytes))
        fail({}, "has {} bytes, which does not fit its dtype and shape", entry.bytes.size());
      // Or else a small file could fill the memory.
      total += entry.bytes.size();
      if (total > data.size())
        fail({}, "overlaps another");
    } catch (const Error &error) {
      fail({}, "in '{}', the tensor '{}' {}", this->fileName, item.key(), error.what());
    }
  }
}

std::vector<std::string> Safetensors::names() const {
  std::vector<std::string> names;
  names.reserve(entries.size());
  for (const auto &[name, entry] : entries)
    names.push_back(name);
  return names;
}

std::optional<Tensor> Safetensors::read(std::string_view name) const {
  const auto found = entries.find(name);
  if (found == entries.end())
    return std::nullopt;
  const Entry &entry = found->second;
  const std::optional<DType> type = typeNamed(entry.dtype);
  if (!type)
    fail({}, "in '{}', the tensor '{}' has the unsupported dtype '{}'", fileName, name,
         entry.dtype);
  return Tensor{*type, entry.shape, std::string(entry.bytes)};
}

std::string safetensorsHeader(std::vector<TensorView> &tensors,
                              const std::map<std::string, std::string> &metadata) {
  // The widest elements go first, which aligns every tensor without the gaps that the format bars.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const TensorView &tensor) { return byteSize(tensor.type); });
  json header = json::object();
  if (!metadata.empty())
    header["__metadata__"] = metadata;
  size_t end = 0;
  for (const TensorView &tensor : tensors) {
    header[tensor.name] = {{"dtype", typeNames[static_cast<size_t>(tensor.type)]},
                           {"shape", tensor.shape},
                           {"data_offsets", {end, end + tensor.bytes.size()}}};
    end += tensor.bytes.size();
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  return Tensor::of({DType::I64, text.size()}).bytes + text;
}

std::string toSafetensors(const NamedTensors &tensors) {
  std::vector<TensorView> views;
  size_t bytes = 0;
  for (const auto &[name, tensor] : tensors) {
    views.push_back({name, tensor.type, tensor.shape, tensor.bytes});
    bytes += tensor.bytes.size();
  }
  std::string contents = safetensorsHeader(views);
  contents.reserve(contents.size() + bytes);
  for (const TensorView &view : views)
    contents += view.bytes;
  return contents;
}

} // namespace fusec
