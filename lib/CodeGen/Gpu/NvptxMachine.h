// An NVIDIA GPU, as the emitter sees it.
#pragma once

#include "../Machine.h"
#include "LineTable.h"
#include "fusec/Kernel/Target.h"

namespace fusec::codegen {

class InlinePtx;

/// The one function that PTX may leave to the driver.
constexpr const char *assertFailName = "__assertfail";

class NvptxMachine final : public Machine {
public:
  NvptxMachine(Builder &builder, Target target, const std::optional<SourceLines> &lines)
      : Machine(builder), target(target) {
    if (lines)
      lineTable.emplace(builder, *lines);
  }

  // NvptxThreads.cpp
  void beginKernel(const Kernel &kernel) override;
  void locate(int origin) override;
  Value *param(int index, Value *element) override;
  Value *special(instr::Special::Kind kind) override;
  Value *shuffle(const Instr &shuffle, Value *word, Value *lane) override;
  void sync(const Instr &sync, Value *mailbox, Value *parity) override;
  void trap(const Instr &trap) override;

  // NvptxMemory.cpp
  Values load(const Access &access) override;
  Values loadFragments(const Access &row, bool transposes) override;
  void store(const Access &access, ValueList words) override;
  void asyncCopy(const Access &to, const Access &from) override;
  bool tryAtomic(const Access &access, Combiner combiner, DType type, ValueList words) override;
  Exchange compareAndSwap(const Access &access, Value *expected, Value *desired) override;

  // NvptxMaths.cpp
  Values assemble(const std::string &text, llvm::ArrayRef<llvm::Type *> resultTypes,
                  ValueList operands) override;
  Values multiplyFragments(const Instr &multiply, DType type, ValueList factors,
                           ValueList sums) override;
  Value *tryCompute(ScalarOp op, Accuracy accuracy, DType type, ValueList operands) override;
  Value *callMaths(ScalarOp op, DType type, ValueList operands) override;
  Value *floatToInt(Value *value, llvm::Type *type) override;
  Value *maskAndFlip(Value *word, uint32_t mask, uint32_t flips) override;
  Value *join(WordPart low, WordPart high, int bytes) override;
  Value *roundPair(DType type, Value *low, Value *high) override;
  Value *widen(DType type, Value *word, int lane) override;

private:
  /// The address without the access's displacement.
  Value *undisplaced(const Access &access);
  /// Makes the address an operand of `ptx`.
  std::string address(InlinePtx &ptx, const Access &access);
  std::string mailboxAddress(InlinePtx &ptx, Value *mailbox, Value *clusterRank = nullptr);
  void openMailbox(Value *mailbox);
  void awaitMail(Value *mailbox, Value *parity, int bytes);
  Exchange compareAndSwapByte(const Access &access, Value *expected, Value *desired);
  Value *stringConstant(const std::string &text);

  Target target;
  std::optional<LineTable> lineTable;
  llvm::Function *function = nullptr;
  llvm::StringMap<Value *> strings;
};

} // namespace fusec::codegen
