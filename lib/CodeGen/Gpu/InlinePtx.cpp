// PTX instructions as LLVM inline assembly.
#include "InlinePtx.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/InlineAsm.h>

namespace fusec::codegen {
namespace {

std::string registerClass(llvm::Type *type) {
  if (type->isFloatingPointTy())
    return type->isFloatTy() ? "f" : "d";
  switch (type->getIntegerBitWidth()) {
  case 1: return "b";
  case 16: return "h";
  case 32: return "r";
  default: return "l";
  }
}

std::string operandList(size_t first, size_t count) {
  std::string text = "$" + std::to_string(first);
  for (size_t i = 1; i < count; ++i)
    text += ", $" + std::to_string(first + i);
  return count == 1 ? text : "{" + text + "}";
}

} // namespace

InlinePtx InlinePtx::updating(Builder &builder, ValueList values) {
  InlinePtx ptx(builder);
  for (Value *value : values)
    ptx.resultTypes.push_back(value->getType());
  ptx.initialResults.assign(values.begin(), values.end());
  return ptx;
}

std::string InlinePtx::results() const { return operandList(0, resultTypes.size()); }

std::string InlinePtx::input(Value *value) { return inputs(value); }

std::string InlinePtx::inputs(ValueList values) {
  const size_t first = resultTypes.size() + operands.size();
  operands.append(values.begin(), values.end());
  return operandList(first, values.size());
}

void InlinePtx::predicate(Value *mask) {
  if (!mask)
    return;
  guard = "@" + input(mask) + " ";
  for (llvm::Type *type : resultTypes)
    initialResults.push_back(llvm::Constant::getNullValue(type));
}

Values InlinePtx::emitConvergent(const std::string &text) {
  isConvergent = true;
  return emit(text.empty() ? text : text + ";", true);
}

Values InlinePtx::emit(const std::string &text, bool hasEffects) {
  std::vector<std::string> constraints;
  for (llvm::Type *type : resultTypes)
    constraints.push_back("=" + registerClass(type));
  for (Value *operand : operands)
    constraints.push_back(registerClass(operand->getType()));
  for (size_t i = 0; i < initialResults.size(); ++i) {
    constraints.push_back(std::to_string(i));
    operands.push_back(initialResults[i]);
  }
  if (hasEffects)
    constraints.emplace_back("~{memory}");

  llvm::Type *returned = resultTypes.empty() ? builder.getVoidTy() : resultTypes[0];
  if (resultTypes.size() > 1)
    returned = llvm::StructType::get(builder.getContext(), resultTypes);
  llvm::SmallVector<llvm::Type *> operandTypes;
  for (Value *operand : operands)
    operandTypes.push_back(operand->getType());
  auto *assembly = llvm::InlineAsm::get(llvm::FunctionType::get(returned, operandTypes, false),
                                        guard + text, llvm::join(constraints, ","), hasEffects);
  llvm::CallInst *call = builder.CreateCall(assembly, operands);
  call->setDoesNotThrow();
  call->addFnAttr(llvm::Attribute::WillReturn);
  if (!hasEffects)
    call->setDoesNotAccessMemory();
  if (isConvergent)
    call->setConvergent();

  if (resultTypes.size() == 1)
    return {call};
  Values values;
  for (unsigned i = 0; i < resultTypes.size(); ++i)
    values.push_back(builder.CreateExtractValue(call, i));
  return values;
}

Value *purePtx(Builder &builder, std::string_view opcode, llvm::Type *type, ValueList operands) {
  InlinePtx ptx(builder, type, 1);
  std::string text = std::string(opcode) + " " + ptx.results();
  for (Value *operand : operands)
    text += ", " + ptx.input(operand);
  return ptx.emitPure(text)[0];
}

} // namespace fusec::codegen
