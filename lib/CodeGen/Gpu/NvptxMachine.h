// An NVIDIA GPU, as the emitter sees it.
#pragma once

#include "../Machine.h"
#include "LineTable.h"
#include "fusec/Kernel/Target.h"

#include <llvm/ADT/DenseSet.h>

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
  Value *elect(const Instr &elect) override;
  void sync(const Instr &sync) override;
  void namedBarrier(const Instr &barrier, Value *number) override;
  void trap(const Instr &trap) override;

  // NvptxMemory.cpp
  Values load(const Access &access) override;
  void store(const Access &access, ValueList words) override;
  bool tryAtomic(const Access &access, Combiner combiner, DType type, ValueList words) override;
  Exchange compareAndSwap(const Access &access, Value *expected, Value *desired) override;

  // NvptxAsync.cpp
  void initMbarrier(const Instr &init, Value *mbarrier) override;
  void arrive(const Instr &arrive, Value *mbarrier, Value *bytes, Value *clusterRank,
              Value *mask) override;
  void wait(const Instr &wait, Value *mbarrier, Value *parity) override;
  void asyncCopy(const Access &to, const Access &from) override;
  void tensorCopy(const Access &shared, ValueList coordinates, Value *multicast) override;
  void prefetch(Value *pointer, Value *offset, Value *bytes, Value *mask) override;
  void prefetchTensorMap(int param) override;

  // NvptxMma.cpp
  Values loadFragments(const Access &row, bool transposes) override;
  void storeFragments(const Access &row, bool transposes, ValueList words) override;
  Values multiplyFragments(const Instr &multiply, DType type, ValueList factors,
                           ValueList sums) override;
  void warpgroupMultiply(const WarpgroupOperands &operands) override;
  void warpgroupWait(const Instr &wait, ValueList sums) override;
  void setRegisters(const Instr &set) override;

  // NvptxMaths.cpp
  Values assemble(const std::string &text, llvm::ArrayRef<llvm::Type *> resultTypes,
                  ValueList operands) override;
  Value *tryCompute(ScalarOp op, Accuracy accuracy, DType type, ValueList operands) override;
  Value *callMaths(ScalarOp op, DType type, ValueList operands) override;
  Value *floatToInt(Value *value, llvm::Type *type) override;
  Value *maskAndFlip(Value *word, uint32_t mask, uint32_t flips) override;
  Value *join(WordPart low, WordPart high, int bytes) override;
  Value *roundPair(DType type, Value *low, Value *high) override;
  Value *fmaPairs(DType type, Value *a, Value *b, Value *c) override;
  Value *widen(DType type, Value *word, int lane) override;

private:
  /// The address without the access's displacement.
  Value *undisplaced(const Access &access);
  /// Makes the address an operand of `ptx`.
  std::string address(InlinePtx &ptx, const Access &access);
  std::string mbarrierAddress(InlinePtx &ptx, Value *mbarrier, Value *clusterRank = nullptr);
  Value *tensorMapAddress(int param);
  Value *matrixDescriptor(const instr::SharedMatrix &matrix, const Access &start);
  void fenceWarpgroup();
  void settleAboveFence(ValueList sums);
  Exchange compareAndSwapByte(const Access &access, Value *expected, Value *desired);
  Value *stringConstant(const std::string &text);
  void failAssertion(const std::string &message);

  Target target;
  std::optional<LineTable> lineTable;
  llvm::StringMap<Value *> strings;

  // Of the current kernel.
  llvm::Function *function = nullptr;
  bool usesWarpgroups = false, alignsSharedForSwizzles = false;
  llvm::Instruction *warpgroupFence = nullptr; ///< The latest.
  llvm::DenseSet<Value *> settledSums;         ///< Those that products have used since then.
};

} // namespace fusec::codegen
