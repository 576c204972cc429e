// LLVM's IR builder, with fusec's types and structured control flow.
#include "Builder.h"

namespace fusec::codegen {
namespace {

/// Schedules unroll what they want unrolled; this keeps ptxas from doing more.
void forbidUnrolling(llvm::Instruction &backEdge) {
  llvm::LLVMContext &context = backEdge.getContext();
  auto *disable =
      llvm::MDNode::get(context, llvm::MDString::get(context, "llvm.loop.unroll.disable"));
  auto *loop = llvm::MDNode::getDistinct(context, {nullptr, disable});
  loop->replaceOperandWith(0, loop);
  backEdge.setMetadata(llvm::LLVMContext::MD_loop, loop);
}

} // namespace

llvm::Type *Builder::typeOf(DType type) {
  switch (type) {
  case DType::Bool: return getInt1Ty();
  case DType::F32: return getFloatTy();
  case DType::F64: return getDoubleTy();
  default: return getIntNTy(8 * byteSize(type));
  }
}

Value *Builder::toBits(Value *element) {
  const unsigned width = element->getType()->getScalarSizeInBits();
  return width == 1 ? CreateZExt(element, getInt8Ty()) : CreateBitCast(element, getIntNTy(width));
}

Value *Builder::fromBits(Value *bits, DType type) {
  return type == DType::Bool ? CreateIsNotNull(bits) : CreateBitCast(bits, typeOf(type));
}

llvm::AllocaInst *Builder::createLocal(llvm::Type *type) {
  const InsertPointGuard guard(*this);
  llvm::BasicBlock &entry = GetInsertBlock()->getParent()->getEntryBlock();
  SetInsertPoint(&entry, entry.begin());
  return CreateAlloca(type);
}

llvm::BasicBlock *Builder::createBlock(const char *name) {
  llvm::BasicBlock *current = GetInsertBlock();
  return llvm::BasicBlock::Create(getContext(), name, current->getParent(), current->getNextNode());
}

void Builder::createIf(Value *condition, llvm::function_ref<void()> body) {
  if (!condition)
    return body();
  llvm::BasicBlock *after = createBlock("endif");
  llvm::BasicBlock *then = createBlock("then");
  CreateCondBr(condition, then, after);
  SetInsertPoint(then);
  body();
  CreateBr(after);
  SetInsertPoint(after);
}

Values Builder::createWhile(ValueList state, llvm::function_ref<Value *(ValueList)> condition,
                            llvm::function_ref<Values(ValueList)> step) {
  // The test stands before the loop and at its end, so that an iteration takes one branch.
  llvm::BasicBlock *after = createBlock("endloop");
  llvm::BasicBlock *loop = createBlock("loop");
  CreateCondBr(condition(state), loop, after);
  llvm::BasicBlock *before = GetInsertBlock();

  const auto startWithPhis = [&](llvm::BasicBlock *block) {
    SetInsertPoint(block);
    Values phis;
    for (Value *initial : state) {
      llvm::PHINode *phi = CreatePHI(initial->getType(), 2);
      phi->addIncoming(initial, before);
      phis.push_back(phi);
    }
    return phis;
  };
  const Values current = startWithPhis(loop);
  const Values next = step(current);
  forbidUnrolling(*CreateCondBr(condition(next), loop, after));
  llvm::BasicBlock *latch = GetInsertBlock();

  Values last = startWithPhis(after);
  for (size_t i = 0; i < next.size(); ++i)
    for (Value *phi : {current[i], last[i]})
      llvm::cast<llvm::PHINode>(phi)->addIncoming(next[i], latch);
  return last;
}

} // namespace fusec::codegen
