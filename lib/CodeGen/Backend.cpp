// LLVM's optimizer and code generator for one processor.
#include "Backend.h"

#include "fusec/Support/Error.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/IR/Module.h>

namespace fusec::codegen {
namespace {

LLVMTargetMachineRef createMachine(const Backend::Description &description) {
  LLVMTargetRef target = nullptr;
  char *message = nullptr;
  if (LLVMGetTargetFromTriple(description.triple.c_str(), &target, &message))
    bug("LLVM cannot compile for {}: {}", description.triple, takeMessage(message));
  return LLVMCreateTargetMachine(target, description.triple.c_str(), description.processor.c_str(),
                                 description.features.c_str(), description.level, LLVMRelocPIC,
                                 LLVMCodeModelDefault);
}

} // namespace

void check(LLVMErrorRef error) {
  if (!error)
    return;
  const std::unique_ptr<char, decltype(&LLVMDisposeErrorMessage)> message(
      LLVMGetErrorMessage(error), LLVMDisposeErrorMessage);
  bug("LLVM failed: {}", message.get());
}

std::string takeMessage(char *message) {
  std::string text = message;
  LLVMDisposeMessage(message);
  return text;
}

void verify(const llvm::Module &module) {
  char *message = nullptr;
  const bool broken = LLVMVerifyModule(llvm::wrap(&module), LLVMReturnStatusAction, &message);
  const std::string faults = takeMessage(message);
  if (broken)
    bug("invalid LLVM IR: {}", faults);
}

Backend::Backend(const Description &description)
    : machine(createMachine(description), LLVMDisposeTargetMachine) {}

void Backend::adopt(llvm::Module &module) const {
  module.setTargetTriple(llvm::Triple(takeMessage(LLVMGetTargetMachineTriple(machine.get()))));
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine.get());
  LLVMSetModuleDataLayout(llvm::wrap(&module), layout);
  LLVMDisposeTargetData(layout);
}

void Backend::runPasses(llvm::Module &module, const char *pipeline) const {
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMErrorRef error = LLVMRunPasses(llvm::wrap(&module), pipeline, machine.get(), options);
  LLVMDisposePassBuilderOptions(options);
  check(error);
}

std::string Backend::generate(llvm::Module &module, LLVMCodeGenFileType type) const {
  char *message = nullptr;
  LLVMMemoryBufferRef buffer = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine.get(), llvm::wrap(&module), type, &message,
                                          &buffer))
    bug("LLVM cannot generate code: {}", takeMessage(message));
  std::string code(LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
  LLVMDisposeMemoryBuffer(buffer);
  return code;
}

} // namespace fusec::codegen
