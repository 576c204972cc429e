// Runs ptxas and fatbinary.
#include "fusec/CodeGen/Assembler.h"

#include "PtxText.h"
#include "fusec/Support/Error.h"
#include "fusec/Support/Files.h"
#include "fusec/Support/Process.h"

#include <llvm/ADT/StringExtras.h>

namespace fusec {
namespace {

/// Gives what the tool printed.
std::string runTool(const std::vector<std::string> &arguments) {
  ProcessResult result = runProgram(arguments);
  if (result.status != 0)
    fail({}, "{} failed with status {}:\n{}", arguments[0], result.status,
         llvm::StringRef(result.output).rtrim().str());
  return std::move(result.output);
}

/// Leaves `number` alone unless the line holds `unit` after a number.
void readNumberBefore(llvm::StringRef line, llvm::StringRef unit, int &number) {
  if (const size_t end = line.find(unit); end != llvm::StringRef::npos)
    line.take_front(end).rsplit(' ').second.getAsInteger(10, number);
}

/// Reads the report of `ptxas -v`, which also describes the functions that kernels call.
auto parseResources(llvm::StringRef report) {
  decltype(Cubin::resources) resources;
  std::string kernel;
  std::string function;
  for (const llvm::StringRef line : llvm::split(report, '\n')) {
    if (const auto rest = line.split("Compiling entry function '").second; !rest.empty())
      kernel = rest.split('\'').first;
    if (const auto name = line.split("Function properties for ").second; !name.empty())
      function = name.rtrim();
    if (kernel.empty() || function != kernel)
      continue;
    KernelResources &used = resources[kernel];
    readNumberBefore(line, " registers", used.registers);
    readNumberBefore(line, " bytes stack frame", used.stackBytes);
    readNumberBefore(line, " bytes spill stores", used.spillStoreBytes);
    readNumberBefore(line, " bytes spill loads", used.spillLoadBytes);
  }
  return resources;
}

/// The number of the target, and the letter that its PTX may add, as in `90a`.
std::string architectureFor(std::string_view ptx, Target target) {
  const bool isSpecific = !ptx.empty() && codegen::declaredTarget(ptx).ends_with('a');
  return fmt::format("{}{}", target.sm, isSpecific ? "a" : "");
}

/// ptxas only remarks on it when it serializes wgmma or ignores setmaxnreg, which costs most of a
/// kernel's speed. Those notes have numbers from C7500 to C7599.
void refuseSlowWarpgroups(llvm::StringRef report) {
  std::string notes;
  for (const llvm::StringRef line : llvm::split(report, '\n'))
    if (line.contains("(C75"))
      notes += "\n" + line.str();
  if (!notes.empty())
    throw SerializedProducts("ptxas cannot keep a kernel's warpgroup instructions as they are:" +
                             notes);
}

} // namespace

Cubin assemble(std::string_view ptx, Target target, const Toolkit &toolkit,
               const AssemblerOptions &options) {
  const TempDirectory directory;
  const std::string input = directory.file("kernels.ptx");
  const std::string output = directory.file("kernels.cubin");
  writeFiles({{input, std::string(ptx)}});
  const CudaProgram ptxas = toolkit.ptxas();
  std::vector<std::string> arguments{
      ptxas.path, "-arch=sm_" + architectureFor(ptx, target), "-v", input, "-o", output};
  if (ptxas.release >= CudaRelease{12, 8})
    arguments.emplace_back("--split-compile=0");
  if (options.lineInfo)
    arguments.emplace_back("-lineinfo");
  arguments.insert(arguments.end(), options.ptxasArguments.begin(), options.ptxasArguments.end());
  const std::string report = runTool(arguments);
  refuseSlowWarpgroups(report);
  return {readFile(output), parseResources(report)};
}

std::string makeFatbin(std::span<const FatbinImage> images, const Toolkit &toolkit) {
  const TempDirectory directory;
  const std::string output = directory.file("kernels.fatbin");
  const CudaProgram fatbinary = toolkit.fatbinary();
  std::vector<std::string> arguments{fatbinary.path, "--64", "--create=" + output};
  // That is LZ4, which every driver reads. CUDA 13's default, zstd, needs a driver of 12.4 or
  // later.
  if (fatbinary.release >= CudaRelease{13, 0})
    arguments.emplace_back("--compress-mode=speed");
  const auto add = [&](const char *kind, const std::string &sm, std::string_view contents) {
    if (contents.empty())
      return;
    const std::string path = directory.file(fmt::format("sm_{}.{}", sm, kind));
    writeFiles({{path, std::string(contents)}});
    arguments.push_back(fmt::format("--image3=kind={},sm={},file={}", kind, sm, path));
  };
  for (const FatbinImage &image : images) {
    const std::string sm = architectureFor(image.ptx, image.target);
    add("elf", sm, image.cubin);
    add("ptx", sm, image.ptx);
  }
  runTool(arguments);
  return readFile(output);
}

std::string compressPtx(const std::string &ptx, Target target, const Toolkit &toolkit) {
  constexpr size_t worthAProcess = 64 << 10;
  if (ptx.size() < worthAProcess || !toolkit.hasFatbinary())
    return ptx;
  const FatbinImage image{.target = target, .ptx = ptx};
  return makeFatbin({&image, 1}, toolkit);
}

} // namespace fusec
