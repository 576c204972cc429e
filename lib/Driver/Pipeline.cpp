// The pipeline, from a graph's file to its C stub. The table of passes is at the end.
#include "Pipeline.h"

#include "Paths.h"
#include "fusec/CodeGen/Assembler.h"
#include "fusec/Frontend/Frontend.h"
#include "fusec/Fusion/Passes.h"
#include "fusec/Transforms/Decompose.h"
#include "fusec/Transforms/Passes.h"

namespace fusec {
namespace {

void readOps(Unit &unit) {
  const SourceFile &source = unit.source;
  unit.opGraph =
      hasExtension(source.name, ".json") ? readJson(source.text) : readGraph(source.text);
}

void decomposeOps(Unit &unit) {
  std::filesystem::path path = unit.source.name;
  std::string stem = unit.source.name == standardInputName ? "graph" : path.stem().string();
  unit.decomposed = decompose(unit.opGraph, unit.flags.options, unit.flags.fixedSymbols,
                              path.parent_path(), &unit.filesRead);
  unit.decomposed.interface.name = unit.flags.name.value_or(unit.opGraph.name.value_or(stem));
  unit.graph = unit.decomposed;
}

void simplifyGraph(Unit &unit) { simplify(unit.graph); }
void sliceEarly(Unit &unit) { pushSlices(unit.graph); }
void placeRoundings(Unit &unit) { choosePrecision(unit.graph, unit.flags.options); }
void lowerGraph(Unit &unit) { unit.nests = lowerToNests(unit.graph, unit.flags.options); }
void fuseNests(Unit &unit) { fuse(unit.nests); }

void scheduleNests(Unit &unit) {
  for (const Target &target : unit.flags.targets) {
    Schedule made = schedule(unit.nests, target, unit.flags.options);
    unit.targets.push_back({.plan = std::move(made.plan)});
    unit.groups.push_back(std::move(made.groups));
  }
}

SourceLines linesOf(const Unit &unit) {
  // A profiler runs in another folder.
  SourceLines lines{std::filesystem::absolute(unit.source.name).lexically_normal()};
  for (const Origin &origin : unit.nests.origins)
    lines.byOrigin.push_back(origin.loc);
  return lines;
}

void emitLlvm(Unit &unit) {
  const auto lines = unit.flags.lineInfo ? std::optional(linesOf(unit)) : std::nullopt;
  for (const TargetCode &code : unit.targets)
    unit.modules.emplace_back(code.plan.kernels, code.plan.target, lines);
}

void optimizeLlvm(Unit &unit) {
  for (size_t i = 0; i < unit.targets.size(); ++i) {
    unit.modules[i].optimize(unit.toolkit);
    if (unit.products.llvm)
      unit.targets[i].llvm = unit.modules[i].toString();
  }
}

void emitPtx(Unit &unit) {
  for (size_t i = 0; i < unit.targets.size(); ++i)
    unit.targets[i].ptx = unit.modules[i].emitPtx();
  unit.modules.clear();
}

void assemblePtx(Unit &unit) {
  AssemblerOptions options{unit.flags.lineInfo, unit.flags.ptxasArguments};
  for (TargetCode &code : unit.targets) {
    Cubin cubin = assemble(code.ptx, code.plan.target, unit.toolkit, options);
    code.cubin = std::move(cubin.bytes);
    for (const auto &[kernel, used] : cubin.resources)
      code.resources[kernel] = fmt::format("{} registers, {} bytes of stack, {} bytes spilled",
                                           used.registers, used.stackBytes, used.spillStoreBytes);
  }
}

void emitC(Unit &unit) {
  std::vector<DeviceCode> code = deviceCode(unit);
  std::vector<std::string> compressed(code.size());
  for (size_t i = 0; i < code.size(); ++i) {
    compressed[i] = compressPtx(unit.targets[i].ptx, code[i].plan->target, unit.toolkit);
    code[i].ptx = compressed[i];
  }
  unit.stub = emitStub(code);
}

std::string printResources(const Unit &unit, size_t target) {
  std::string text;
  for (const auto &[kernel, resources] : unit.targets[target].resources)
    text += fmt::format("{}: {}\n", kernel, resources);
  return text;
}

constexpr Ir opsIr{"fuse", "#", false, [](const Unit &u, size_t) { return toText(u.opGraph); }};
constexpr Ir graphIr{"fuse", "#", false,
                     [](const Unit &u, size_t) { return toText(toOpGraph(u.graph)); },
                     [](const Unit &u, size_t) { verify(u.graph); }};
constexpr Ir nestsIr{"nests", "#", false, [](const Unit &u, size_t) { return toString(u.nests); },
                     [](const Unit &u, size_t) { verify(u.nests); }};
constexpr Ir planIr{"plan", "#", true,
                    [](const Unit &u, size_t i) { return toString(u.targets[i].plan); },
                    [](const Unit &u, size_t i) { verify(u.targets[i].plan); }};
constexpr Ir llvmIr{"ll", ";", true,
                    [](const Unit &u, size_t i) { return u.modules[i].toString(); }};
constexpr Ir ptxIr{"ptx", "//", true, [](const Unit &u, size_t i) { return u.targets[i].ptx; }};
constexpr Ir cubinIr{"txt", "#", true, printResources};
constexpr Ir stubIr{"c", "//", false, [](const Unit &u, size_t) { return u.stub; }};

// clang-format off
constexpr Pass pipeline[] = {
  {"read",       Stage::OpGraph,    &opsIr,   readOps,        "Read JSON or text"},
  {"decompose",  Stage::Decomposed, &graphIr, decomposeOps,   "Turn ops into primitives"},
  {"simplify",   Stage::Nests,      &graphIr, simplifyGraph,  "Fold, share and drop nodes"},
  {"slices",     Stage::Nests,      &graphIr, sliceEarly,     "Compute only the slices that are used"},
  {"precision",  Stage::Nests,      &graphIr, placeRoundings, "Choose what rounds or approximates"},
  {"resimplify", Stage::Nests,      &graphIr, simplifyGraph,  "Simplify what that left"},
  {"lower",      Stage::Nests,      &nestsIr, lowerGraph,     "Turn primitives into loop nests"},
  {"fuse",       Stage::Nests,      &nestsIr, fuseNests,      "Merge nests where that is faster"},
  {"schedule",   Stage::Plan,       &planIr,  scheduleNests,  "Make kernels and a launch plan"},
  {"llvm",       Stage::Llvm,       &llvmIr,  emitLlvm,       "Turn kernels into LLVM IR"},
  {"optimize",   Stage::Llvm,       &llvmIr,  optimizeLlvm,   "Link libdevice, and optimize"},
  {"ptx",        Stage::Ptx,        &ptxIr,   emitPtx,        "Generate PTX"},
  {"cubin",      Stage::Cubin,      &cubinIr, assemblePtx,    "Assemble with ptxas"},
  {"stub",       Stage::Stub,       &stubIr,  emitC,          "Write the launch plan as C"},
};
// clang-format on

} // namespace

std::span<const Pass> passes() { return pipeline; }

std::vector<DeviceCode> deviceCode(const Compilation &compilation) {
  std::vector<DeviceCode> code;
  code.reserve(compilation.targets.size());
  for (const TargetCode &target : compilation.targets)
    code.push_back({&target.plan, target.cubin, target.ptx});
  return code;
}

} // namespace fusec
