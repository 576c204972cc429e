// LLVM's IR builder, with fusec's types and structured control flow.
#pragma once

#include "fusec/Support/DType.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

namespace fusec::codegen {

using llvm::Value;
using Values = llvm::SmallVector<Value *, 4>;
using ValueList = llvm::ArrayRef<Value *>;

class Builder : public llvm::IRBuilder<> {
public:
  explicit Builder(llvm::Module &module) : IRBuilder(module.getContext()), module(module) {}

  /// A bool is an i1, and a narrow float is an integer that holds its bits.
  llvm::Type *typeOf(DType type);
  Value *f32(float value) { return llvm::ConstantFP::get(getFloatTy(), value); }
  /// An element as the integer that it is in memory, and back.
  Value *toBits(Value *element);
  Value *fromBits(Value *bits, DType type);

  /// Stack space that lasts for the whole function.
  llvm::AllocaInst *createLocal(llvm::Type *type);
  /// Runs `body` if `condition` holds, or is null.
  void createIf(Value *condition, llvm::function_ref<void()> body);
  /// Replaces `state` by `step(state)` while `condition(state)` holds, and gives the last state.
  Values createWhile(ValueList state, llvm::function_ref<Value *(ValueList)> condition,
                     llvm::function_ref<Values(ValueList)> step);
  llvm::BasicBlock *createBlock(const char *name);

  llvm::Module &module;
};

} // namespace fusec::codegen
