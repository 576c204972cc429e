// Imports an ONNX model as a graph of fusec's ops and its weights.
#pragma once

#include "fusec/Graph/OpGraph.h"
#include "fusec/Support/Safetensors.h"

#include <filesystem>
#include <memory>

namespace fusec {

struct OnnxOptions {
  SymbolValues fixedSymbols;
  std::vector<SymbolDecl> symbols; ///< Hints and limits for the model's named dimensions.
  /// The model's file, beside which its external data lies. Without it, a model may have none.
  std::optional<std::filesystem::path> path;
};

struct OnnxImport {
  OpGraph graph;
  std::vector<TensorView> weights;    ///< Views of the model's bytes, or of `storage`.
  std::vector<std::string> filesRead; ///< Those of external data.
  std::shared_ptr<const void> storage;
};

/// Throws an `Error` for a damaged model, or one that lists every node that cannot be imported.
OnnxImport importOnnx(std::string_view bytes, const OnnxOptions &options);

} // namespace fusec
