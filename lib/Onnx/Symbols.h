// The symbols for the dimensions of a model's inputs.
#pragma once

#include "Model.h"
#include "fusec/Onnx/Onnx.h"

namespace fusec::onnx {

class Symbols {
public:
  /// Throws an `Error` if the options name a symbol that the inputs lack.
  Symbols(const GraphProto &graph, const OnnxOptions &options);

  Shape shapeOf(const ValueInfoProto &input) const;
  const std::vector<SymbolDecl> &declarations() const { return symbols; }
  /// Gives the symbols the limits that requirements imply, and tells whether any got one. With a
  /// maximum, a table of 512 positions that is sliced to `length` has `length` rows, and not
  /// `min(length, 512)`.
  bool tighten(const std::vector<Requirement> &requirements);

private:
  SymbolDecl *find(std::string_view name);
  SymbolDecl &named(const std::string &name, const char *flag);

  std::vector<SymbolDecl> symbols;
  std::map<const Dimension *, size_t> symbolOf;
};

} // namespace fusec::onnx
