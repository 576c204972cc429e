// An import from end to end: the model's inputs, its nodes, and its outputs.
#include "fusec/Onnx/Onnx.h"

#include "Importer.h"
#include "Symbols.h"
#include "Types.h"
#include "Writer.h"

#include <nlohmann/json.hpp>

namespace fusec {
namespace onnx {
namespace {

/// The name of an input or an output goes into the graph as it is.
void checkName(std::string_view name) {
  if (name.empty() || name == "inf" || name == "-inf" || name == "nan")
    fail({}, "this cannot be its name");
  try {
    nlohmann::json(name).dump();
  } catch (const nlohmann::json::type_error &) {
    fail({}, "its name is not UTF-8");
  }
}

Var declareInput(Emitter &emit, const ValueInfoProto &input, const Symbols &symbols) {
  checkName(input.name);
  if (!input.type)
    fail({}, "only a tensor can be an input");
  if (!input.shape)
    fail({}, "it has no shape, but ranks must be known at compile time");
  return emit.input(input.name, dtypeOf(*input.type), symbols.shapeOf(input));
}

Var checkOutput(const ValueInfoProto &output, const Binding &binding) {
  checkName(output.name);
  const Var x = tensorOf(binding);
  if (output.type.value_or(0) != 0 && dtypeOf(*output.type) != x.type())
    fail({}, "it is declared as {}, but is {}", elementType(*output.type).name, toString(x.type()));
  return x;
}

/// Gives nothing if `mayTighten` and the symbols got tighter limits, which simplify the sizes.
std::optional<OnnxImport> tryImport(const ModelProto &model, Symbols &symbols, bool mayTighten) {
  Importer importer(model);
  std::map<std::string_view, Binding> bindings;
  for (const TensorProto &tensor : model.graph.initializers)
    bindings[tensor.name];
  Vars inputs;
  for (const ValueInfoProto &input : model.graph.inputs) {
    const auto [entry, isNew] = bindings.try_emplace(input.name);
    try {
      if (isNew)
        entry->second = inputs.emplace_back(declareInput(importer.emit, input, symbols));
    } catch (const Error &error) {
      importer.refusals.add("input", input.name, error.what());
      entry->second.isLost = true;
    }
  }

  const Bindings results = importer.runModel(std::move(bindings));
  if (mayTighten && symbols.tighten(importer.emit.requirements()))
    return std::nullopt;
  std::vector<Output> outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    const ValueInfoProto &output = model.graph.outputs[i];
    try {
      if (!results[i].isLost)
        outputs.push_back({std::string(output.name), checkOutput(output, results[i])});
    } catch (const Error &error) {
      importer.refusals.add("output", output.name, error.what());
    }
  }
  importer.refusals.throwIfAny();
  return writeGraph(importer.emit, symbols.declarations(), inputs, outputs);
}

} // namespace
} // namespace onnx

OnnxImport importOnnx(std::string_view bytes, const OnnxOptions &options) {
  const auto storage = std::make_shared<onnx::Storage>(options.path);
  const onnx::ModelProto model = onnx::readModel(bytes, *storage);
  onnx::Symbols symbols(model.graph, options);
  std::optional<OnnxImport> result;
  try {
    result = onnx::tryImport(model, symbols, true);
    if (!result)
      result = onnx::tryImport(model, symbols, false);
  } catch (const onnx::TooLarge &excess) {
    throw Error(excess.message);
  }
  result->filesRead = storage->filesRead();
  result->storage = storage;
  return std::move(*result);
}

} // namespace fusec
