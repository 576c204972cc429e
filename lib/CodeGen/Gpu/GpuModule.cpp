// Takes kernels through LLVM to PTX.
#include "fusec/CodeGen/GpuModule.h"

#include "../Backend.h"
#include "NvptxMachine.h"
#include "PtxText.h"
#include "PtxVersion.h"
#include "fusec/Support/Error.h"

#include <llvm-c/Core.h>
#include <llvm/IRReader/IRReader.h>
#include <llvm/Linker/Linker.h>
#include <llvm/Support/SourceMgr.h>

#include <mutex>

namespace fusec {
namespace {

/// libdevice is tidied before it is copied into its callers. Kernels arrive with their common
/// subexpressions shared and their loops unrolled, so little else is left to do.
constexpr const char *libdevicePipeline =
    "function(sroa,sccp,simplifycfg,instsimplify),always-inline";
constexpr const char *kernelPipeline = "function(sroa,early-cse,simplifycfg,adce),globaldce";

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

} // namespace

struct GpuModule::State {
  State(std::span<const Kernel> kernels, Target target)
      : target(target), leastPtxVersion(codegen::ptxVersionFor(kernels, target)),
        specificKernels(specificNames(kernels)),
        backend(describe(target, !specificKernels.empty())) {
    backend.adopt(module);
  }

  Target target;
  int leastPtxVersion;
  std::vector<std::string> specificKernels;
  std::string portablePtx;
  codegen::Backend backend;
  llvm::LLVMContext context;
  llvm::Module module{"fusec", context};
};

GpuModule::GpuModule(std::span<const Kernel> kernels, Target target,
                     const std::optional<SourceLines> &lines)
    : state(std::make_unique<State>(kernels, target)) {
  codegen::Builder builder(state->module);
  codegen::NvptxMachine machine(builder, target, lines);
  for (const Kernel &kernel : kernels)
    codegen::emitKernel(kernel, machine);
  codegen::verify(state->module);
}

GpuModule::GpuModule(GpuModule &&) noexcept = default;
GpuModule &GpuModule::operator=(GpuModule &&) noexcept = default;
GpuModule::~GpuModule() = default;

void GpuModule::optimize(const Toolkit &toolkit) {
  if (findUndefined(state->module)) {
    linkLibdevice(state->module, state->target, toolkit.libdevice().string());
    state->backend.runPasses(state->module, libdevicePipeline);
  }
  state->backend.runPasses(state->module, kernelPipeline);
}

std::string GpuModule::toString() const {
  return codegen::takeMessage(LLVMPrintModuleToString(llvm::wrap(&state->module)));
}

std::string GpuModule::emitPtx() {
  if (const llvm::Function *function = findUndefined(state->module))
    bug("the kernels call {}, which nothing defines", function->getName().str());
  const auto finish = [&](std::string_view marked) {
    std::string ptx = codegen::withoutAssemblyMarks(marked);
    codegen::declareOldestVersion(ptx, state->target, state->leastPtxVersion);
    return ptx;
  };
  const std::string marked = state->backend.generate(state->module, LLVMAssemblyFile);
  if (!state->specificKernels.empty())
    state->portablePtx = finish(codegen::withoutSpecificKernels(marked, state->specificKernels));
  return finish(marked);
}

const std::string &GpuModule::portablePtx() const { return state->portablePtx; }

} // namespace fusec
