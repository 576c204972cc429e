// Compiling a graph, as far as the caller needs.
#pragma once

#include "fusec/Driver/Flags.h"
#include "fusec/Graph/Graph.h"
#include "fusec/Graph/OpGraph.h"
#include "fusec/Kernel/Module.h"
#include "fusec/Support/Source.h"

namespace fusec {

/// The products of compiling, in the order in which they appear.
enum class Stage : uint8_t { OpGraph, Decomposed, Nests, Plan, Llvm, Ptx, Cubin, Stub };

/// What is made once for each architecture.
struct TargetCode {
  Module module;
  std::string llvm; ///< Empty unless it is an output.
  std::string ptx;
  std::string portablePtx; ///< For later GPUs, if `ptx` is specific to the architecture.
  std::string cubin;
  std::map<std::string, std::string> resources; ///< Registers and spills, by the kernel's name.
};

struct Compilation {
  OpGraph opGraph;
  std::vector<std::string> filesRead; ///< Those that the graph names.
  /// For each entry, before any rewrite: what the reference interpreter runs.
  std::vector<Graph> decomposed;
  std::vector<TargetCode> targets; ///< One for each of the flags' targets.
  std::string stub;
};

/// Runs the passes up to `last`, verifying the result of each and printing what `flags` ask for.
/// Later products stay empty.
Compilation compile(const SourceFile &source, const CompileFlags &flags, Stage last);

/// The text of `--list-passes`: one pass a line, its name first.
std::string listPasses();

} // namespace fusec
