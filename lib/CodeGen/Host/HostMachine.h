// The emulator, as the emitter sees it: all but arithmetic becomes a call into fusec.
#pragma once

#include "../Machine.h"

#include <deque>
#include <map>

namespace fusec::codegen {

/// Gives each kernel the signature of `HostKernel`.
class HostMachine final : public Machine {
public:
  /// The code refers to the constant parts of its accesses, which it adds to `sites`.
  HostMachine(Builder &builder, std::string functionName, std::deque<Access> &sites)
      : Machine(builder), functionName(std::move(functionName)), sites(sites) {}

  void beginKernel(const Kernel &kernel) override;
  Value *param(int index, Value *element) override;
  Value *special(instr::Special::Kind kind) override;
  Value *elect(const Instr &elect) override;

  Values load(const Access &access) override;
  void store(const Access &access, ValueList words) override;
  bool tryAtomic(const Access &, Combiner, DType, ValueList) override { return false; }
  Exchange compareAndSwap(const Access &access, Value *expected, Value *desired) override;

  Value *shuffle(const Instr &shuffle, Value *word, Value *lane) override;
  void sync(const Instr &sync) override;
  void namedBarrier(const Instr &barrier, Value *number) override;
  void initMbarrier(const Instr &init, Value *mbarrier) override;
  void arrive(const Instr &arrive, Value *mbarrier, Value *bytes, Value *clusterRank,
              Value *mask) override;
  void wait(const Instr &wait, Value *mbarrier, Value *parity) override;
  void asyncCopy(const Access &to, const Access &from) override;
  void tensorCopy(const Access &shared, ValueList coordinates, Value *multicast) override;
  void prefetch(Value *, Value *, Value *, Value *) override {}
  void prefetchTensorMap(int) override {}

  Values loadFragments(const Access &row, bool transposes) override;
  void storeFragments(const Access &row, bool transposes, ValueList words) override;
  Values multiplyFragments(const Instr &multiply, DType type, ValueList factors,
                           ValueList sums) override;
  void warpgroupMultiply(const WarpgroupOperands &operands) override;
  void warpgroupWait(const Instr &wait, ValueList sums) override;
  void setRegisters(const Instr &set) override;
  void trap(const Instr &trap) override;

  Values assemble(const std::string &text, llvm::ArrayRef<llvm::Type *> resultTypes,
                  ValueList operands) override;
  Value *tryCompute(ScalarOp, Accuracy, DType, ValueList) override { return nullptr; }
  Value *callMaths(ScalarOp op, DType type, ValueList operands) override;
  Value *floatToInt(Value *value, llvm::Type *type) override;
  Value *maskAndFlip(Value *word, uint32_t mask, uint32_t flips) override;
  Value *join(WordPart low, WordPart high, int bytes) override;
  Value *roundPair(DType type, Value *low, Value *high) override;
  Value *fmaPairs(DType type, Value *a, Value *b, Value *c) override;
  Value *widen(DType type, Value *word, int lane) override;

  /// Follows `emitKernel`. Turns each use of a warpgroup product's sums into a call.
  void moveSumsToHost();

private:
  Value *pointerTo(const void *object);
  /// Every operand and the result are 64 bits wide.
  template <typename Function> Value *call(Function *callee, ValueList operands);
  template <typename Function> void callWithAccess(Function *callee, const Access &access);
  Value *siteOf(const Access &access) { return pointerTo(&sites.emplace_back(access)); }
  Value *orZero(Value *integer);
  Value *isOn(Value *mask);
  Value *word(int index);
  void fillBuffer(ValueList words);
  Values readBuffer(llvm::Type *type, int count);

  std::string functionName;
  std::deque<Access> &sites;
  const Kernel *kernel = nullptr;
  std::vector<int> firstArguments; ///< Of each parameter.
  llvm::Function *function = nullptr;
  Value *buffer = nullptr;         ///< The words that pass to and from a call.
  std::map<int, Value *> sumSlots; ///< By variable.
};

} // namespace fusec::codegen
