// The compiler's flags, which every tool that compiles a graph accepts.
#pragma once

#include "fusec/Graph/OpGraph.h"
#include "fusec/Kernel/Target.h"
#include "fusec/Support/Options.h"

namespace CLI {
class App;
} // namespace CLI

namespace fusec {

struct CompileFlags {
  Options options;
  std::vector<Target> targets{Target{}}; ///< Distinct and ascending.
  std::optional<std::string> name;       ///< Replaces the graph's.
  SymbolValues fixedSymbols;
  std::vector<std::string> entries; ///< Those to keep; all if there are none.
  std::vector<SymbolDecl> symbols;  ///< Hints and limits for the dimensions of an ONNX model.

  std::string cudaPath;
  std::vector<std::string> ptxasArguments;
  bool lineInfo = false;

  std::vector<std::string> printAfter;
  bool printAfterAll = false;
  std::string dumpDirectory;
  bool timePasses = false;
};

/// The newest target that runs on a GPU of compute capability `sm`, and that a toolkit at hand can
/// assemble. Nothing if the GPU is too old.
std::optional<Target> targetForGpu(int sm, const std::string &cudaPath);

/// Makes `app` parse into `flags`.
void addCompileFlags(CLI::App &app, CompileFlags &flags);

} // namespace fusec
