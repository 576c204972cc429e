// Edits of the PTX that LLVM writes.
#include "PtxText.h"

#include "fusec/Support/Error.h"

#include <llvm/ADT/StringExtras.h>

#include <set>

namespace fusec::codegen {
namespace {

constexpr llvm::StringRef assemblyStart = "\t// begin inline asm";
constexpr llvm::StringRef assemblyEnd = "\t// end inline asm";

auto linesOf(llvm::StringRef ptx) { return llvm::split(ptx.rtrim(), "\n"); }

} // namespace

/// The ptxas of CUDA 12.1 refuses a second declaration of an external variable.
std::string joinModules(std::span<const std::string> modules) {
  constexpr llvm::StringRef headerEnd = "\n.address_size 64\n";
  std::string text = (llvm::StringRef(modules.front()).split(headerEnd).first + headerEnd).str();
  std::set<llvm::StringRef> declared;
  for (const llvm::StringRef module : modules)
    for (const llvm::StringRef line : linesOf(module.split(headerEnd).second))
      if (!line.starts_with(".extern .shared ") || declared.insert(line).second)
        text.append(line.begin(), line.end()) += '\n';
  return text;
}

std::string withoutAssemblyMarks(std::string_view ptx) {
  std::string text;
  for (const llvm::StringRef line : linesOf(ptx))
    if (line != assemblyStart && line != assemblyEnd)
      text.append(line.begin(), line.end()) += '\n';
  return text;
}

std::string withoutSpecificKernels(std::string_view ptx, std::span<const std::string> kernels) {
  std::string text;
  bool drops = false, isInAssembly = false;
  for (llvm::StringRef line : linesOf(ptx)) {
    if (line == assemblyStart || line == assemblyEnd)
      isInAssembly = line == assemblyStart;
    if (llvm::StringRef rest = line; rest.consume_front(".visible .entry "))
      drops = llvm::is_contained(kernels, rest.split('(').first);
    if (line.starts_with(".target "))
      line.consume_back("a");
    if (!drops)
      text.append(line.begin(), line.end()) += '\n';
    if (line == "}" && !isInAssembly)
      drops = false;
  }
  return text;
}

std::string_view declaredTarget(std::string_view ptx) {
  const llvm::StringRef rest = llvm::StringRef(ptx).split("\n.target ").second;
  ensure(!rest.empty(), "PTX declares its target");
  return rest.take_front(rest.find_first_of(",\n"));
}

} // namespace fusec::codegen
