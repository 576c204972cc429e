// The pipeline, from a graph's file to its C stub. The table of passes is at the end.
#include "Pipeline.h"

#include "Paths.h"
#include "fusec/CodeGen/Assembler.h"
#include "fusec/Frontend/Frontend.h"
#include "fusec/Fusion/Passes.h"
#include "fusec/Support/Suggest.h"
#include "fusec/Transforms/Decompose.h"
#include "fusec/Transforms/Hoist.h"
#include "fusec/Transforms/Passes.h"

#include <algorithm>

namespace fusec {
namespace {

void keepEntries(OpGraph &graph, const std::vector<std::string> &wanted) {
  std::vector<std::string> names;
  for (const OpGraph &entry : graph.entries)
    names.push_back(entry.name.value());
  for (const std::string &name : wanted)
    if (std::ranges::count(names, name) == 0)
      fail({}, "the graph has no entry '{}'{}", name, didYouMean(name, names));
  std::erase_if(graph.entries, [&](const OpGraph &entry) {
    return !wanted.empty() && std::ranges::count(wanted, entry.name.value()) == 0;
  });
}

void readOps(Unit &unit) {
  const SourceFile &source = unit.source;
  unit.opGraph =
      hasExtension(source.name, ".json") ? readJson(source.text) : readGraph(source.text);
  keepEntries(unit.opGraph, unit.flags.entries);
}

void decomposeOps(Unit &unit) {
  std::filesystem::path path = unit.source.name;
  std::string stem = unit.source.name == standardInputName ? "graph" : path.stem().string();
  unit.decomposed = decompose(unit.opGraph, unit.flags.options, unit.flags.fixedSymbols,
                              path.parent_path(), &unit.filesRead);
  for (Graph &entry : unit.decomposed)
    entry.interface.name = unit.flags.name.value_or(unit.opGraph.name.value_or(stem));
  unit.graphs = unit.decomposed;
}

void simplifyGraphs(Unit &unit) { std::ranges::for_each(unit.graphs, simplify); }
void sliceEarly(Unit &unit) { std::ranges::for_each(unit.graphs, pushSlices); }

/// The passes before scheduling serve every target at once.
Options optionsForAllTargets(const Unit &unit) {
  Options options = unit.flags.options;
  if (options.libraries == Libraries::WithoutWarpgroups &&
      std::ranges::none_of(unit.flags.targets, &Target::hasWarpgroups))
    options.libraries = Libraries::Always;
  return options;
}

void hoistWork(Unit &unit) {
  HoistedWork work = hoistWeights(unit.graphs, optionsForAllTargets(unit));
  unit.weights = std::move(work.layout);
  std::ranges::move(work.preparations, std::back_inserter(unit.graphs));
}

void placeRoundings(Unit &unit) {
  for (Graph &entry : std::span(unit.graphs).first(unit.entryCount()))
    choosePrecision(entry, unit.flags.options);
}

void lowerGraphs(Unit &unit) {
  for (const Graph &graph : unit.graphs)
    unit.nests.push_back(lowerToNests(graph, optionsForAllTargets(unit)));
}

void fuseNests(Unit &unit) {
  for (NestProgram &program : unit.nests)
    fuse(program, optionsForAllTargets(unit));
}

void scheduleWith(Unit &unit, const Options &options) {
  unit.schedules.clear();
  unit.targets.clear();
  for (const Target &target : unit.flags.targets) {
    Module module{.weights = unit.weights};
    std::vector<Schedule> &schedules = unit.schedules.emplace_back();
    for (const NestProgram &program : unit.nests) {
      Schedule made = schedule(program, target, options);
      const bool isEntry = module.entries.size() < unit.entryCount();
      (isEntry ? module.entries : module.preparations).push_back(std::move(made.plan));
      if (isEntry && unit.products.explanation)
        schedules.push_back(std::move(made));
    }
    linkKernels(module);
    for (size_t i = 0; i < schedules.size(); ++i)
      schedules[i].plan = module.entries[i];
    unit.targets.push_back({.module = std::move(module)});
  }
}

void scheduleNests(Unit &unit) { scheduleWith(unit, unit.flags.options); }

SourceLines linesOf(const Unit &unit) {
  // A profiler runs in another folder.
  SourceLines lines{std::filesystem::absolute(unit.source.name).lexically_normal()};
  for (const Origin &origin : unit.nests.front().origins)
    lines.byOrigin.push_back(origin.loc);
  return lines;
}

void emitLlvm(Unit &unit) {
  const auto lines = unit.flags.lineInfo ? std::optional(linesOf(unit)) : std::nullopt;
  for (const TargetCode &code : unit.targets) {
    std::vector<Kernel> kernels;
    for (const Kernel *kernel : code.module.kernels())
      kernels.push_back(*kernel);
    unit.modules.emplace_back(kernels, code.module.target(), lines);
  }
}

void optimizeLlvm(Unit &unit) {
  for (size_t i = 0; i < unit.targets.size(); ++i) {
    unit.modules[i].optimize(unit.toolkit);
    if (unit.products.llvm)
      unit.targets[i].llvm = unit.modules[i].toString();
  }
}

void emitPtx(Unit &unit) {
  for (size_t i = 0; i < unit.targets.size(); ++i) {
    unit.targets[i].ptx = unit.modules[i].emitPtx();
    unit.targets[i].portablePtx = unit.modules[i].portablePtx();
  }
  unit.modules.clear();
}

void assembleTargets(Unit &unit) {
  AssemblerOptions options{unit.flags.lineInfo, unit.flags.ptxasArguments};
  for (TargetCode &code : unit.targets) {
    Cubin cubin = assemble(code.ptx, code.module.target(), unit.toolkit, options);
    code.cubin = std::move(cubin.bytes);
    for (const auto &[kernel, used] : cubin.resources)
      code.resources[kernel] = fmt::format("{} registers, {} bytes of stack, {} bytes spilled",
                                           used.registers, used.stackBytes, used.spillStoreBytes);
  }
}

/// Only ptxas knows for certain whether an epilogue fits beside its sums.
void assemblePtx(Unit &unit) {
  try {
    assembleTargets(unit);
  } catch (const SerializedProducts &) {
    Options options = unit.flags.options;
    options.savesRegisters = true;
    scheduleWith(unit, options);
    for (auto *pass : {emitLlvm, optimizeLlvm, emitPtx, assembleTargets})
      pass(unit);
  }
}

void emitC(Unit &unit) {
  std::vector<DeviceCode> code = deviceCode(unit);
  std::vector<std::string> ptx(code.size()), portablePtx(code.size());
  for (size_t i = 0; i < code.size(); ++i) {
    const TargetCode &made = unit.targets[i];
    const Target &target = made.module.target();
    code[i].ptx = ptx[i] =
        unit.products.recipe ? *unit.products.recipe : compressPtx(made.ptx, target, unit.toolkit);
    code[i].portablePtx = portablePtx[i] = compressPtx(made.portablePtx, target, unit.toolkit);
  }
  unit.stub = emitStub(code, unit.products.recipe ? StubDevice::Emulator : StubDevice::Gpu);
}

std::string printResources(const Unit &unit, size_t target) {
  std::string text;
  for (const auto &[kernel, resources] : unit.targets[target].resources)
    text += fmt::format("{}: {}\n", kernel, resources);
  return text;
}

using enum Ir::Count;
constexpr Ir opsIr{"fuse", "#", One, [](const Unit &u, size_t) { return toText(u.opGraph); }};
constexpr Ir graphIr{"fuse", "#", PerGraph,
                     [](const Unit &u, size_t i) { return toText(toOpGraph(u.graphs[i])); },
                     [](const Unit &u, size_t i) { verify(u.graphs[i]); }};
constexpr Ir nestsIr{"nests", "#", PerGraph,
                     [](const Unit &u, size_t i) { return toString(u.nests[i]); },
                     [](const Unit &u, size_t i) { verify(u.nests[i]); }};
constexpr Ir planIr{"plan", "#", PerTarget,
                    [](const Unit &u, size_t i) { return toString(u.targets[i].module); },
                    [](const Unit &u, size_t i) { verify(u.targets[i].module); }};
constexpr Ir llvmIr{"ll", ";", PerTarget,
                    [](const Unit &u, size_t i) { return u.modules[i].toString(); }};
constexpr Ir ptxIr{"ptx", "//", PerTarget,
                   [](const Unit &u, size_t i) { return u.targets[i].ptx; }};
constexpr Ir cubinIr{"txt", "#", PerTarget, printResources};
constexpr Ir stubIr{"c", "//", One, [](const Unit &u, size_t) { return u.stub; }};

// clang-format off
constexpr Pass pipeline[] = {
  {"read",       Stage::OpGraph,    &opsIr,   readOps,        "Read JSON or text"},
  {"decompose",  Stage::Decomposed, &graphIr, decomposeOps,   "Turn ops into primitives"},
  {"simplify",   Stage::Nests,      &graphIr, simplifyGraphs, "Fold, share and drop nodes"},
  {"slices",     Stage::Nests,      &graphIr, sliceEarly,     "Compute only the slices that are used"},
  {"hoist",      Stage::Nests,      &graphIr, hoistWork,      "Move work on weights to their loading"},
  {"precision",  Stage::Nests,      &graphIr, placeRoundings, "Choose what rounds or approximates"},
  {"resimplify", Stage::Nests,      &graphIr, simplifyGraphs, "Simplify what that left"},
  {"lower",      Stage::Nests,      &nestsIr, lowerGraphs,    "Turn primitives into loop nests"},
  {"fuse",       Stage::Nests,      &nestsIr, fuseNests,      "Merge nests where that is faster"},
  {"schedule",   Stage::Plan,       &planIr,  scheduleNests,  "Make kernels and a launch plan"},
  {"llvm",       Stage::Llvm,       &llvmIr,  emitLlvm,       "Turn kernels into LLVM IR"},
  {"optimize",   Stage::Llvm,       &llvmIr,  optimizeLlvm,   "Link libdevice, and optimize"},
  {"ptx",        Stage::Ptx,        &ptxIr,   emitPtx,        "Generate PTX"},
  {"cubin",      Stage::Cubin,      &cubinIr, assemblePtx,    "Assemble with ptxas"},
  {"stub",       Stage::Stub,       &stubIr,  emitC,          "Write the plans as data, with the runtime"},
};
// clang-format on

} // namespace

std::span<const Pass> passes() { return pipeline; }

std::vector<DeviceCode> deviceCode(const Compilation &compilation) {
  std::vector<DeviceCode> code;
  code.reserve(compilation.targets.size());
  for (const TargetCode &target : compilation.targets)
    code.push_back({&target.module, target.cubin, target.ptx, target.portablePtx});
  return code;
}

} // namespace fusec
