// The passes, and the IRs that they leave behind.
#pragma once

#include "fusec/CodeGen/GpuModule.h"
#include "fusec/Driver/Compile.h"
#include "fusec/Host/Host.h"
#include "fusec/Schedule/Schedule.h"

namespace fusec {

/// Choices that follow from the outputs that are wanted.
struct Products {
  bool llvm = false; ///< Keeps the optimized LLVM IR as text.
  bool cubin = true; ///< Without it ptxas does not run, and the stub holds only PTX.
};

/// One graph on its way through the passes.
struct Unit : Compilation {
  Unit(const SourceFile &source, const CompileFlags &flags, Products products)
      : source(source), flags(flags), products(products), toolkit(flags.cudaPath, flags.targets) {}

  const SourceFile &source;
  const CompileFlags &flags;
  Products products;
  Toolkit toolkit;

  Graph graph;
  NestProgram nests;
  // One of each for each target.
  std::vector<std::vector<ScheduledGroup>> groups;
  std::vector<GpuModule> modules;
};

struct Ir {
  std::string_view extension; ///< Of its dumps.
  std::string_view comment;   ///< What starts a comment in its text.
  bool isPerTarget = false;
  std::string (*print)(const Unit &, size_t target) = nullptr;
  void (*verify)(const Unit &, size_t target) = nullptr; ///< Null if its maker has checked it.
};

struct Pass {
  std::string_view name;
  Stage stage; ///< The first that needs this pass.
  const Ir *result;
  void (*run)(Unit &);
  std::string_view summary;
};

std::span<const Pass> passes();

/// Runs the passes up to `last`, with the checks, dumps and timings that the flags ask for.
void runPasses(Unit &unit, Stage last);

/// The plans and code of the targets, as the host layer takes them.
std::vector<DeviceCode> deviceCode(const Compilation &compilation);

} // namespace fusec
