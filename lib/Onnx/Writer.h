// Turns the emitted calls that the outputs need into an op graph.
#pragma once

#include "Emitter.h"
#include "fusec/Onnx/Onnx.h"

namespace fusec::onnx {

struct Output {
  std::string name;
  Var value;
};

/// `name` with only ASCII letters, digits and '_', and with '.' if `allowsDots`.
std::string plainName(std::string_view name, bool allowsDots);

/// The inputs and outputs keep their names. Other values get plain ones, made from the model's.
OnnxImport writeGraph(const Emitter &emitter, std::vector<SymbolDecl> symbols, const Vars &inputs,
                      const std::vector<Output> &outputs);

} // namespace fusec::onnx
