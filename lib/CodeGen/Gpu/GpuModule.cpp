// Takes kernels through LLVM to PTX.
#include "fusec/CodeGen/GpuModule.h"

#include "../Backend.h"
#include "../Parallel.h"
#include "NvptxMachine.h"
#include "PtxText.h"
#include "PtxVersion.h"
#include "fusec/Support/Error.h"

#include <llvm-c/Core.h>
#include <llvm/IRReader/IRReader.h>
#include <llvm/Linker/Linker.h>
#include <llvm/Support/SourceMgr.h>

#include <deque>
#include <mutex>

namespace fusec {
namespace {

/// libdevice is tidied before it is copied into its callers. Kernels arrive with their common
/// subexpressions shared and their loops unrolled, so little else is left to do.
constexpr const char *libdevicePipeline =
    "function(sroa,sccp,simplifycfg,instsimplify),always-inline";
constexpr const char *kernelPipeline = "function(sroa,early-cse,simplifycfg,adce),globaldce";

/// The same on every machine, so that the PTX is too.
constexpr size_t kernelsPerPart = 8;

codegen::Backend::Description describe(Target target, bool isSpecific) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  return {"nvptx64-nvidia-cuda", fmt::format("sm_{}{}", target.sm, isSpecific ? "a" : ""),
          fmt::format("+ptx{}", codegen::newestPtxVersion(target))};
}

/// A function that the module calls, and that neither it, LLVM nor the driver defines.
const llvm::Function *findUndefined(const llvm::Module &module) {
  for (const llvm::Function &function : module)
    if (function.isDeclaration() && !function.use_empty() &&
        function.getIntrinsicID() == llvm::Intrinsic::not_intrinsic &&
        function.getName() != codegen::assertFailName)
      return &function;
  return nullptr;
}

/// libdevice asks how it is being compiled. These are nvcc's default answers.
void answerReflection(llvm::Module &module, Target target) {
  llvm::Function *reflect = module.getFunction("__nvvm_reflect");
  while (reflect && !reflect->use_empty()) {
    auto *call = llvm::cast<llvm::CallInst>(reflect->user_back());
    const auto *text =
        llvm::cast<llvm::GlobalVariable>(call->getArgOperand(0)->stripPointerCasts());
    const llvm::StringRef question =
        llvm::cast<llvm::ConstantDataArray>(text->getInitializer())->getAsCString();
    const int answer = question == "__CUDA_ARCH" ? 10 * target.sm : question == "__CUDA_PREC_SQRT";
    call->replaceAllUsesWith(llvm::ConstantInt::get(call->getType(), answer));
    call->eraseFromParent();
  }
}

void linkLibdevice(llvm::Module &module, Target target, const std::string &path) {
  llvm::SMDiagnostic diagnostic;
  std::unique_ptr<llvm::Module> library =
      llvm::getLazyIRFileModule(path, diagnostic, module.getContext());
  if (!library)
    fail({}, "cannot read {}: {}", path, diagnostic.getMessage().str());
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  if (llvm::Linker::linkModules(module, std::move(library), llvm::Linker::LinkOnlyNeeded))
    fail({}, "cannot link {}", path);
  for (llvm::Function &function : module)
    if (!function.isDeclaration() && function.getCallingConv() != llvm::CallingConv::PTX_Kernel)
      function.setLinkage(llvm::Function::InternalLinkage);
  answerReflection(module, target);
}

std::vector<std::string> specificNames(std::span<const Kernel> kernels) {
  std::vector<std::string> names;
  for (const Kernel &kernel : kernels)
    if (isArchitectureSpecific(kernel))
      names.push_back(kernel.name);
  return names;
}

/// Some of the kernels. Each part has its own context, so that threads can work on several.
struct Part {
  explicit Part(const codegen::Backend::Description &description) : backend(description) {
    backend.adopt(module);
  }

  codegen::Backend backend;
  llvm::LLVMContext context;
  llvm::Module module{"fusec", context};
};

std::string textOf(const llvm::Module &module) {
  return codegen::takeMessage(LLVMPrintModuleToString(llvm::wrap(&module)));
}

/// The parts end up in one file of PTX, where their private symbols must differ.
void renamePrivateSymbols(llvm::Module &module, size_t part) {
  for (llvm::GlobalValue &symbol : module.global_values())
    if (symbol.hasLocalLinkage())
      symbol.setName(fmt::format("{}$part{}", symbol.getName().str(), part));
}

} // namespace

struct GpuModule::State {
  Target target;
  int leastPtxVersion = 0;
  std::vector<std::string> specificKernels;
  std::deque<Part> parts;
  std::string portablePtx;
};

GpuModule::GpuModule(std::span<const Kernel> kernels, Target target,
                     const std::optional<SourceLines> &lines)
    : state(new State{target, codegen::ptxVersionFor(kernels, target), specificNames(kernels)}) {
  // The sections of debug information could not be joined.
  const size_t each = lines ? std::max<size_t>(kernels.size(), 1) : kernelsPerPart;
  do
    state->parts.emplace_back(describe(target, !state->specificKernels.empty()));
  while (state->parts.size() * each < kernels.size());
  codegen::forEachInParallel(state->parts.size(), [&](size_t number) {
    llvm::Module &module = state->parts[number].module;
    codegen::Builder builder(module);
    codegen::NvptxMachine machine(builder, target, lines);
    const std::span rest = kernels.subspan(number * each);
    for (const Kernel &kernel : rest.first(std::min(each, rest.size())))
      codegen::emitKernel(kernel, machine);
    codegen::verify(module);
  });
}

GpuModule::GpuModule(GpuModule &&) noexcept = default;
GpuModule &GpuModule::operator=(GpuModule &&) noexcept = default;
GpuModule::~GpuModule() = default;

void GpuModule::optimize(const Toolkit &toolkit) {
  // All parts get the same passes, so a kernel's code does not depend on the part that it is in.
  const bool needsLibdevice = std::ranges::any_of(
      state->parts, [](const Part &part) { return findUndefined(part.module); });
  const std::string libdevice = needsLibdevice ? toolkit.libdevice().string() : "";
  codegen::forEachInParallel(state->parts.size(), [&](size_t number) {
    Part &part = state->parts[number];
    if (needsLibdevice) {
      linkLibdevice(part.module, state->target, libdevice);
      part.backend.runPasses(part.module, libdevicePipeline);
    }
    part.backend.runPasses(part.module, kernelPipeline);
  });
}

std::string GpuModule::toString() const {
  if (state->parts.size() == 1)
    return textOf(state->parts.front().module);
  // The linker takes modules of one context, and text carries them there.
  Part whole(describe(state->target, !state->specificKernels.empty()));
  for (const Part &part : state->parts) {
    const std::string text = textOf(part.module);
    llvm::SMDiagnostic diagnostic;
    std::unique_ptr<llvm::Module> copy = llvm::parseIR({text, "fusec"}, diagnostic, whole.context);
    if (!copy || llvm::Linker::linkModules(whole.module, std::move(copy)))
      bug("cannot join the parts of a module: {}", diagnostic.getMessage().str());
  }
  return textOf(whole.module);
}

std::string GpuModule::emitPtx() {
  std::vector<std::string> texts(state->parts.size());
  codegen::forEachInParallel(texts.size(), [&](size_t number) {
    Part &part = state->parts[number];
    if (const llvm::Function *function = findUndefined(part.module))
      bug("the kernels call {}, which nothing defines", function->getName().str());
    if (number > 0)
      renamePrivateSymbols(part.module, number);
    texts[number] = part.backend.generate(part.module, LLVMAssemblyFile);
  });
  const auto finish = [&](std::string_view marked) {
    std::string ptx = codegen::withoutAssemblyMarks(marked);
    codegen::declareOldestVersion(ptx, state->target, state->leastPtxVersion);
    return ptx;
  };
  const std::string marked = codegen::joinModules(texts);
  if (!state->specificKernels.empty())
    state->portablePtx = finish(codegen::withoutSpecificKernels(marked, state->specificKernels));
  return finish(marked);
}

const std::string &GpuModule::portablePtx() const { return state->portablePtx; }

} // namespace fusec
