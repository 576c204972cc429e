// The file that a command is given: a graph, or an ONNX model.
#pragma once

#include "fusec/Driver/Flags.h"
#include "fusec/Onnx/Onnx.h"
#include "fusec/Support/Files.h"
#include "fusec/Support/Source.h"

namespace fusec {

class InputFile {
public:
  /// Reads standard input for `-`. Throws an `Error` that says what to do with any other model.
  InputFile(const std::string &path, const CompileFlags &flags);

  /// For a model, the text of its imported graph, to which all later locations refer.
  SourceFile source;
  std::optional<OnnxImport> model;

private:
  // The model's weights are views of one of these.
  std::optional<MappedFile> file;
  std::string piped;
};

} // namespace fusec
