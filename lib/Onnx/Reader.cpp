// Reads a model's protobuf. The numbers of the fields are those of onnx.proto.
#include "Model.h"
#include "Types.h"
#include "fusec/Support/Error.h"
#include "fusec/Support/Tensor.h"

#include <protozero/pbf_reader.hpp>

#include <charconv>

namespace fusec::onnx {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

// These bound the memory: a field may take two bytes in the file, but far more once read.
constexpr size_t maxFields = 4'000'000;
constexpr int maxGraphDepth = 32;
constexpr size_t maxNameBytes = 1024;
constexpr size_t maxRank = 64;

// Case labels include the wire type, so a field of the wrong type is skipped as unknown.
constexpr uint32_t varint(uint32_t tag) { return tag_and_type(tag, pbf_wire_type::varint); }
constexpr uint32_t fixed32(uint32_t tag) { return tag_and_type(tag, pbf_wire_type::fixed32); }
constexpr uint32_t fixed64(uint32_t tag) { return tag_and_type(tag, pbf_wire_type::fixed64); }
constexpr uint32_t delimited(uint32_t tag) {
  return tag_and_type(tag, pbf_wire_type::length_delimited);
}

std::string_view readBytes(pbf_reader &message) {
  const protozero::data_view view = message.get_view();
  return {view.data(), view.size()};
}

std::string_view readName(pbf_reader &message) {
  const std::string_view name = readBytes(message);
  if (name.size() > maxNameBytes)
    fail({}, "it has a name longer than the limit of {} bytes", maxNameBytes);
  return name;
}

std::string_view ownDomain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

/// Keeps the low `width` bytes, which is how onnx.proto lists every narrow type.
void appendBits(std::string &bytes, uint64_t bits, int width) {
  bytes.append(reinterpret_cast<const char *>(&bits), width);
}

/// The elements of a tensor that lists them in one of the typed fields.
std::string listedElements(pbf_reader message, int width) {
  std::string bytes;
  while (message.next()) {
    switch (message.tag_and_type()) {
    case delimited(4):
    case delimited(10): bytes += readBytes(message); break;
    case fixed32(4): appendBits(bytes, message.get_fixed32(), 4); break;
    case fixed64(10): appendBits(bytes, message.get_fixed64(), 8); break;
    case varint(5):
    case varint(7):
    case varint(11): appendBits(bytes, message.get_uint64(), width); break;
    case delimited(5):
    case delimited(7):
    case delimited(11):
      for (const uint64_t bits : message.get_packed_uint64())
        appendBits(bytes, bits, width);
      break;
    default: message.skip();
    }
  }
  return bytes;
}

using Entries = std::map<std::string_view, std::string_view>;

size_t numberOr(const Entries &entries, std::string_view key, size_t fallback) {
  const auto entry = entries.find(key);
  if (entry == entries.end())
    return fallback;
  const std::string_view text = entry->second;
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    fail({}, "the {} of its external data is '{}', which is not a number", key, text);
  return number;
}

class Reader {
public:
  explicit Reader(Storage &storage) : storage(storage) {}

  ModelProto model(pbf_reader message) {
    ModelProto model;
    bool hasGraph = false;
    while (next(message)) {
      switch (message.tag_and_type()) {
      case delimited(7):
        model.graph = graph(message.get_message());
        hasGraph = true;
        break;
      case delimited(8): addOpset(message.get_message(), model.opsets); break;
      case delimited(25): model.functions.push_back(function(message.get_message())); break;
      default: message.skip();
      }
    }
    if (!hasGraph || model.opsets.empty())
      fail({}, "it has no {}, so it is cut short or not an ONNX model",
           hasGraph ? "opset" : "graph");
    return model;
  }

private:
  void countField() {
    if (++fields > maxFields)
      fail({}, "it has more than the limit of {} fields", maxFields);
  }

  bool next(pbf_reader &message) {
    countField();
    return message.next();
  }

  void addIntegers(pbf_reader &message, Integers &integers) {
    if (message.wire_type() == pbf_wire_type::varint)
      return integers.push_back(message.get_int64());
    for (const int64_t integer : message.get_packed_int64()) {
      countField();
      integers.push_back(integer);
    }
  }

  void addOpset(pbf_reader message, Opsets &opsets) {
    std::string_view domain;
    int64_t version = 0;
    while (next(message)) {
      switch (message.tag_and_type()) {
      case delimited(1): domain = readBytes(message); break;
      case varint(2): version = message.get_int64(); break;
      default: message.skip();
      }
    }
    opsets[ownDomain(domain)] = version;
  }

  FunctionProto function(pbf_reader message) {
    FunctionProto function;
    while (next(message)) {
      switch (message.tag_and_type()) {
      case delimited(1): function.name = readName(message); break;
      case delimited(4): function.inputs.push_back(readName(message)); break;
      case delimited(5): function.outputs.push_back(readName(message)); break;
      case delimited(7): function.nodes.push_back(node(message.get_message())); break;
      case delimited(9): addOpset(message.get_message(), function.opsets); break;
      case delimited(10): function.domain = ownDomain(readName(message)); break;
      case delimited(11): function.defaults.push_back(attribute(message.get_message())); break;
      case delimited(13): function.overload = readName(message); break;
      default: message.skip();
      }
    }
    return function;
  }

  GraphProto graph(pbf_reader message) {
    if (++graphDepth > maxGraphDepth)
      fail({}, "its graphs nest deeper than the limit of {}", maxGraphDepth);
    GraphProto graph;
    while (next(message)) {
      switch (message.tag_and_type()) {
      case delimited(1): graph.nodes.push_back(node(message.get_message())); break;
      case delimited(5): graph.initializers.push_back(tensor(message.get_message())); break;
      case delimited(11): graph.inputs.push_back(valueInfo(message.get_message())); break;
      case delimited(12): graph.outputs.push_back(valueInfo(message.get_message())); break;
      case delimited(15): fail({}, "it has sparse initializers, which are not supported");
      default: message.skip();
      }
    }
    --graphDepth;
    return graph;
  }

  NodeProto node(pbf_reader message) {
    NodeProto node;
    while (next(message)) {
      switch (message.tag_and_type()) {
      case delimited(1): node.inputs.push_back(readName(message)); break;
      case delimited(2): node.outputs.push_back(readName(message)); break;
      case delimited(3): node.name = readName(message); break;
      case delimited(4): node.op = readName(message); break;
      case delimited(5): node.attributes.push_back(attribute(message.get_message())); break;
      case delimited(7): node.domain = ownDomain(readName(message)); break;
      case delimited(8): node.overload = readName(message); break;
      default: message.skip();
      }
    }
    return node;
  }

  AttributeProto attribute(pbf_reader message) {
    enum Kind : uint8_t { Float = 1, Int = 2, String = 3 };
    AttributeProto attribute;
    int64_t kind = 0;
    while (next(message)) {
      switch (message.tag_and_type()) {
      case delimited(1): attribute.name = readName(message); break;
      case fixed32(2):
      case fixed32(7): attribute.reals.push_back(message.get_float()); break;
      case delimited(7):
        for (const float real : message.get_packed_float()) {
          countField();
          attribute.reals.push_back(real);
        }
        break;
      case varint(3):
      case varint(8):
      case delimited(8): addIntegers(message, attribute.integers); break;
      case delimited(4):
      case delimited(9): attribute.texts.push_back(readBytes(message)); break;
      case delimited(5):
        attribute.tensor = std::make_shared<TensorProto>(tensor(message.get_message()));
        break;
      case delimited(6):
        attribute.graph = std::make_shared<GraphProto>(graph(message.get_message()));
        break;
      case varint(20): kind = message.get_int64(); break;
      case delimited(21): attribute.reference = readName(message); break;
      default: message.skip();
      }
    }
    // A writer of proto3 leaves out a value of zero.
    if (kind == Float)
      attribute.reals.resize(1);
    if (kind == Int)
      attribute.integers.resize(1);
    if (kind == String)
      attribute.texts.resize(1);
    return attribute;
  }

  ValueInfoProto valueInfo(pbf_reader message) {
    ValueInfoProto info;
    while (next(message)) {
      switch (message.tag_and_type()) {
      case delimited(1): info.name = readName(message); break;
      case delimited(2):
        if (pbf_reader type = message.get_message(); type.next(1, pbf_wire_type::length_delimited))
          readTensorType(type.get_message(), info);
        break;
      default: message.skip();
      }
    }
    return info;
  }

  void readTensorType(pbf_reader message, ValueInfoProto &info) {
    while (next(message)) {
      switch (message.tag_and_type()) {
      case varint(1): info.type = message.get_int64(); break;
      case delimited(2):
        info.shape = std::vector<Dimension>();
        for (pbf_reader shape = message.get_message();
             shape.next(1, pbf_wire_type::length_delimited);)
          info.shape->push_back(dimension(shape.get_message()));
        break;
      default: message.skip();
      }
    }
  }

  Dimension dimension(pbf_reader message) {
    Dimension dimension;
    while (next(message)) {
      switch (message.tag_and_type()) {
      case varint(1): dimension.size = message.get_int64(); break;
      case delimited(2): dimension.name = readName(message); break;
      default: message.skip();
      }
    }
    return dimension;
  }

  void addEntry(pbf_reader message, Entries &entries) {
    std::string_view key, value;
    while (next(message)) {
      switch (message.tag_and_type()) {
      case delimited(1): key = readBytes(message); break;
      case delimited(2): value = readBytes(message); break;
      default: message.skip();
      }
    }
    entries[key] = value;
  }

  TensorProto tensor(const pbf_reader &whole) {
    TensorProto tensor;
    Entries external;
    bool isExternal = false;
    for (pbf_reader message = whole; message.next();) {
      switch (message.tag_and_type()) {
      case varint(1): countField(); [[fallthrough]];
      case delimited(1): addIntegers(message, tensor.dims); break;
      case varint(2): tensor.type = message.get_int64(); break;
      case delimited(8): tensor.name = readName(message); break;
      case delimited(9): tensor.bytes = readBytes(message); break;
      case delimited(13): addEntry(message.get_message(), external); break;
      case varint(14): isExternal = message.get_int64() == 1; break;
      default: message.skip();
      }
    }
    try {
      findElements(tensor, whole, isExternal ? &external : nullptr);
    } catch (const Error &error) {
      fail({}, "the tensor '{}': {}", tensor.name, error.what());
    }
    return tensor;
  }

  void findElements(TensorProto &tensor, const pbf_reader &message, const Entries *external) {
    const ElementType type = elementType(tensor.type);
    if (!type.dtype)
      return;
    const std::optional<int64_t> unpacked = byteSize(*type.dtype, tensor.dims);
    if (!unpacked || tensor.dims.size() > maxRank)
      fail({}, "its shape is negative or too large");
    const size_t size = type.isPacked ? (size_t(*unpacked) + 1) / 2 : *unpacked;
    if (external)
      tensor.bytes = externalElements(*external, size);
    else if (tensor.bytes.empty())
      tensor.bytes = storage.keep(listedElements(message, byteSize(*type.dtype)));
    if (tensor.bytes.size() != size)
      fail({}, "it has {} bytes, but its type and shape take {}", tensor.bytes.size(), size);
  }

  std::string_view externalElements(const Entries &entries, size_t size) {
    const auto location = entries.find("location");
    if (location == entries.end())
      fail({}, "its external data has no location");
    const std::string_view file = storage.externalFile(location->second);
    const size_t offset = numberOr(entries, "offset", 0);
    const size_t length = numberOr(entries, "length", size);
    if (offset > file.size() || length > file.size() - offset)
      fail({}, "it lies outside the {} bytes of '{}'; was that file cut short?", file.size(),
           location->second);
    return file.substr(offset, length);
  }

  Storage &storage;
  size_t fields = 0;
  int graphDepth = 0;
};

} // namespace

ModelProto readModel(std::string_view bytes, Storage &storage) {
  try {
    return Reader(storage).model(pbf_reader(bytes.data(), bytes.size()));
  } catch (const protozero::end_of_buffer_exception &) {
    fail({}, "a field runs past its end, so it is cut short, damaged or not an ONNX model");
  } catch (const protozero::exception &error) {
    fail({}, "it is damaged or not an ONNX model ({})", error.what());
  }
}

} // namespace fusec::onnx
