// The emulator, as the emitter sees it: all but arithmetic becomes a call into fusec.
#pragma once

#include "../Machine.h"

#include <deque>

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

  Values load(const Access &access) override;
  void store(const Access &access, ValueList words) override;
  void asyncCopy(const Access &to, const Access &from) override;
  bool tryAtomic(const Access &, Combiner, DType, ValueList) override { return false; }
  Exchange compareAndSwap(const Access &access, Value *expected, Value *desired) override;

  Value *shuffle(const Instr &shuffle, Value *word, Value *lane) override;
  Values loadFragments(const Access &row, bool transposes) override;
  Values multiplyFragments(const Instr &multiply, DType type, ValueList factors,
                           ValueList sums) override;
  void sync(const Instr &sync, Value *mailbox, Value *parity) override;
  void trap(const Instr &trap) override;

  Values assemble(const std::string &text, llvm::ArrayRef<llvm::Type *> resultTypes,
                  ValueList operands) override;
  Value *tryCompute(ScalarOp, Accuracy, DType, ValueList) override { return nullptr; }
  Value *callMaths(ScalarOp op, DType type, ValueList operands) override;
  Value *floatToInt(Value *value, llvm::Type *type) override;
  Value *maskAndFlip(Value *word, uint32_t mask, uint32_t flips) override;
  Value *join(WordPart low, WordPart high, int bytes) override;
  Value *roundPair(DType type, Value *low, Value *high) override;
  Value *widen(DType type, Value *word, int lane) override;

private:
  Value *pointerTo(const void *object);
  /// Every operand and the result are 64 bits wide.
  template <typename Function> Value *call(Function *callee, ValueList operands);
  template <typename Function> void callWithAccess(Function *callee, const Access &access);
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
  Value *buffer = nullptr; ///< The words that pass to and from a call.
};

} // namespace fusec::codegen
