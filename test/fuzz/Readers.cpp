// libFuzzer's entry points, one for each reader. Only an `Error` may refuse an input.
#include "fusec/Frontend/Frontend.h"
#include "fusec/Onnx/Onnx.h"
#include "fusec/Support/Safetensors.h"
#include "fusec/Support/Source.h"
#include "fusec/Transforms/Decompose.h"
#include "fusec/Transforms/Hoist.h"
#include "fusec/Transforms/Passes.h"

#include <algorithm>
#include <ranges>

namespace fusec {
namespace {

bool namesFile(const OpNode &node) {
  const auto isString = [](const Argument &x) {
    return std::holds_alternative<std::string>(x.value);
  };
  return node.op.text.find("constant") != std::string::npos &&
         (std::ranges::any_of(node.args | std::views::take(1), isString) ||
          std::ranges::any_of(node.kwargs, isString, &KeywordArgument::value));
}

bool namesFiles(const OpGraph &graph) {
  return std::ranges::any_of(graph.nodes, namesFile) ||
         std::ranges::any_of(graph.entries, namesFiles) ||
         std::ranges::any_of(graph.subgraphs, [](const SubgraphDecl &subgraph) {
           return std::ranges::any_of(subgraph.nodes, namesFile);
         });
}

void checkRoundTrip(const OpGraph &graph) {
  const std::string json = toJson(graph);
  try {
    ensure(toJson(readText(toText(readJson(json)))) == json, "a graph survives both forms");
  } catch (const Error &error) {
    // Either form may take a level or two more than the other.
    if (std::string_view(error.what()).find("limit") == std::string_view::npos)
      bug("a written graph is refused: {}", error.what());
  }
}

/// A graph that is read goes on through the ops, since they check its arguments.
void checkGraph(OpGraph (*read)(std::string_view), std::string_view source) {
  try {
    const OpGraph ops = read(source);
    checkRoundTrip(ops);
    if (namesFiles(ops))
      return;
    std::vector<Graph> graphs = decompose(ops);
    for (Graph &graph : graphs) {
      verify(graph);
      simplify(graph);
      verify(graph);
    }
    for (const Graph &preparation : hoistWeights(graphs, {}).preparations)
      verify(preparation);
    for (const Graph &graph : graphs)
      verify(graph);
  } catch (const Error &error) {
    render(error, {"graph", std::string(source)}, "fusec");
  }
}

/// Without a path, the import reads no external data.
void checkModel(std::string_view bytes) {
  OnnxImport model;
  try {
    model = importOnnx(bytes, {});
  } catch (const Error &) {
    return;
  }
  safetensorsHeader(model.weights);
  checkGraph(readText, toText(model.graph));
}

NamedTensors readAll(std::string_view contents) {
  const Safetensors file(contents, "tensors");
  NamedTensors tensors;
  for (const std::string &name : file.names())
    tensors[name] = file.read(name).value();
  return tensors;
}

void checkTensors(std::string_view contents) {
  NamedTensors tensors;
  try {
    tensors = readAll(contents);
  } catch (const Error &) {
    return;
  }
  for (const auto &[name, tensor] : tensors)
    for (int64_t i = 0; i < tensor.count(); ++i)
      tensor.get(i);
  ensure(readAll(toSafetensors(tensors)) == tensors, "tensors survive writing");
}

} // namespace
} // namespace fusec

extern "C" int fuzz_json(const char *data, size_t size) {
  fusec::checkGraph(fusec::readJson, {data, size});
  return 0;
}

extern "C" int fuzz_text(const char *data, size_t size) {
  fusec::checkGraph(fusec::readText, {data, size});
  return 0;
}

extern "C" int fuzz_onnx(const char *data, size_t size) {
  fusec::checkModel({data, size});
  return 0;
}

extern "C" int fuzz_tensors(const char *data, size_t size) {
  fusec::checkTensors({data, size});
  return 0;
}
