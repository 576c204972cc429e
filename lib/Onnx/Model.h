// The messages of onnx.proto that the importer needs. Strings and elements are views of the file.
#pragma once

#include "Storage.h"

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

namespace fusec::onnx {

using Names = std::vector<std::string_view>;
using Integers = std::vector<int64_t>;

struct TensorProto {
  std::string_view name;
  int64_t type = 0; ///< See `elementType`.
  Integers dims;
  std::string_view bytes; ///< Complete, however the file holds them, if fusec has the type.
};

struct GraphProto;

struct AttributeProto {
  std::string_view name;
  std::string_view reference; ///< Within a function: the caller's attribute that this stands for.
  // A single value is a list of one.
  Integers integers;
  std::vector<double> reals;
  Names texts;
  std::shared_ptr<const TensorProto> tensor;
  std::shared_ptr<const GraphProto> graph;
};

struct NodeProto {
  std::string_view name, domain, op, overload;
  Names inputs, outputs; ///< One that is left out is empty.
  std::vector<AttributeProto> attributes;
};

struct Dimension {
  int64_t size = -1; ///< Negative if it is not fixed.
  std::string_view name;
};

struct ValueInfoProto {
  std::string_view name;
  std::optional<int64_t> type; ///< Absent for anything but a tensor.
  std::optional<std::vector<Dimension>> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfoProto> inputs, outputs;
};

/// The version of each domain. ONNX's own is "".
using Opsets = std::map<std::string_view, int64_t>;

struct FunctionProto {
  std::string_view domain, name, overload;
  Names inputs, outputs;
  std::vector<AttributeProto> defaults;
  std::vector<NodeProto> nodes;
  Opsets opsets;
};

struct ModelProto {
  GraphProto graph;
  std::vector<FunctionProto> functions;
  Opsets opsets;
};

/// Throws an `Error` for a damaged file.
ModelProto readModel(std::string_view bytes, Storage &storage);

} // namespace fusec::onnx
