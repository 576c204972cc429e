// Compiles kernels for the CPU and loads them into this process.
#include "fusec/CodeGen/HostJit.h"

#include "../Backend.h"
#include "HostMachine.h"

#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>

#include <mutex>

namespace fusec {
namespace {

using codegen::check;
using codegen::takeMessage;

codegen::Backend::Description describeHost() {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
  });
  // Most emulated kernels run for less time than optimizing them would take.
  return {takeMessage(LLVMGetDefaultTargetTriple()), takeMessage(LLVMGetHostCPUName()),
          takeMessage(LLVMGetHostCPUFeatures()), LLVMCodeGenLevelNone};
}

} // namespace

struct HostJit::State {
  State() { check(LLVMOrcCreateLLJIT(&loader, nullptr)); }
  State(const State &) = delete;
  State &operator=(const State &) = delete;
  ~State() { LLVMConsumeError(LLVMOrcDisposeLLJIT(loader)); }

  codegen::Backend backend{describeHost()};
  LLVMOrcLLJITRef loader = nullptr;
  std::deque<codegen::Access> sites;
  int functions = 0;
};

HostJit::HostJit() : state(std::make_unique<State>()) {}
HostJit::~HostJit() = default;

HostKernel HostJit::compile(const Kernel &kernel) {
  const std::string name = "fusec.kernel" + std::to_string(state->functions++);
  llvm::LLVMContext context;
  llvm::Module module(name, context);
  state->backend.adopt(module);
  codegen::Builder builder(module);
  codegen::HostMachine machine(builder, name, state->sites);
  codegen::emitKernel(kernel, machine);
  machine.moveSumsToHost();
  codegen::verify(module);

  const std::string object = state->backend.generate(module, LLVMObjectFile);
  check(LLVMOrcLLJITAddObjectFile(
      state->loader, LLVMOrcLLJITGetMainJITDylib(state->loader),
      LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data(), object.size(), name.c_str())));
  LLVMOrcExecutorAddress address = 0;
  check(LLVMOrcLLJITLookup(state->loader, &address, name.c_str()));
  return reinterpret_cast<HostKernel>(address); // NOLINT(performance-no-int-to-ptr)
}

} // namespace fusec
