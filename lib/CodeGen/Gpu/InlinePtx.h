// PTX instructions as LLVM inline assembly.
#pragma once

#include "../Builder.h"

namespace fusec::codegen {

/// Collects the operands of one instruction. Results come first: they are `$0`, `$1`...
class InlinePtx {
public:
  InlinePtx(Builder &builder, llvm::Type *resultType, int results)
      : builder(builder), resultTypes(results, resultType) {}
  explicit InlinePtx(Builder &builder, llvm::ArrayRef<llvm::Type *> resultTypes = {})
      : builder(builder), resultTypes(resultTypes) {}
  /// An instruction whose results start as `values`, in the same registers.
  static InlinePtx updating(Builder &builder, ValueList values);

  /// Each gives the text that stands for its operands; several are a vector, in braces.
  std::string results() const;
  std::string input(Value *value);
  std::string inputs(ValueList values);
  /// The instruction runs only if `mask` is null or true. Otherwise its results are zero.
  void predicate(Value *mask);

  /// An instruction that LLVM may move, share or drop.
  Values emitPure(const std::string &text) { return emit(text + ";", false); }
  /// An instruction that keeps its place among the others of its kind.
  Values emitOrdered(const std::string &text) { return emit(text + ";", true); }
  /// Likewise, and LLVM keeps together the lanes that run it. Without text it only fixes where the
  /// operands are ready.
  Values emitConvergent(const std::string &text);
  /// Pure statements, whose names of registers and labels are their own.
  Values emitScope(const std::string &text) { return emit("{\n" + text + "\n}", false); }
  Values emitOrderedScope(const std::string &text) { return emit("{\n" + text + "\n}", true); }

private:
  Values emit(const std::string &text, bool hasEffects);

  Builder &builder;
  llvm::SmallVector<llvm::Type *, 4> resultTypes;
  Values operands, initialResults;
  std::string guard;
  bool isConvergent = false;
};

/// `opcode result, operands...;`
Value *purePtx(Builder &builder, std::string_view opcode, llvm::Type *type, ValueList operands);

} // namespace fusec::codegen
