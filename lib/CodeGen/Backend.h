// LLVM's optimizer and code generator for one processor. They are reached through LLVM's C
// interface, whose headers compile in a small part of the time.
#pragma once

#include <llvm-c/Error.h>
#include <llvm-c/TargetMachine.h>

#include <memory>
#include <string>

namespace llvm {
class Module;
}

namespace fusec::codegen {

/// Throws an `InternalError` for a failure.
void check(LLVMErrorRef error);
/// Takes over a string that LLVM allocated.
std::string takeMessage(char *message);
void verify(const llvm::Module &module);

class Backend {
public:
  struct Description {
    std::string triple, processor, features;
    LLVMCodeGenOptLevel level = LLVMCodeGenLevelDefault;
  };
  /// The triple's target must have been initialized.
  explicit Backend(const Description &description);

  /// Gives a new module its triple and data layout.
  void adopt(llvm::Module &module) const;
  /// Takes a pipeline in the syntax of `opt -passes`.
  void runPasses(llvm::Module &module, const char *pipeline) const;
  std::string generate(llvm::Module &module, LLVMCodeGenFileType type) const;

private:
  std::unique_ptr<LLVMOpaqueTargetMachine, decltype(&LLVMDisposeTargetMachine)> machine;
};

} // namespace fusec::codegen
