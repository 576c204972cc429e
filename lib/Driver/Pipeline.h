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
  bool explanation = false;
  bool cubin = true; ///< Without it ptxas does not run, and the stub holds only PTX.
  std::optional<std::string> recipe; ///< What a stub for the emulator holds in place of PTX.
};

/// One graph on its way through the passes.
struct Unit : Compilation {
  Unit(const SourceFile &source, const CompileFlags &flags, Products products)
      : source(source), flags(flags), products(std::move(products)),
        toolkit(flags.cudaPath, flags.targets) {}

  const SourceFile &source;
  const CompileFlags &flags;
  Products products;
  Toolkit toolkit;

  std::vector<Graph> graphs; ///< The entries, then the preparations of weights.
  std::optional<WeightLayout> weights;
  std::vector<NestProgram> nests; ///< For each graph.
  // One of each for each target.
  std::vector<std::vector<Schedule>> schedules; ///< Of the entries. Kept only to be explained.
  std::vector<GpuModule> modules;

  size_t entryCount() const { return decomposed.size(); }
};

struct Ir {
  enum class Count : uint8_t { One, PerGraph, PerTarget };

  std::string_view extension; ///< Of its dumps.
  std::string_view comment;   ///< What starts a comment in its text.
  Count count = Count::One;
  std::string (*print)(const Unit &, size_t number) = nullptr;
  void (*verify)(const Unit &, size_t number) = nullptr; ///< Null if its maker has checked it.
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

/// The modules and code of the targets, as the host layer takes them.
std::vector<DeviceCode> deviceCode(const Compilation &compilation);

} // namespace fusec
