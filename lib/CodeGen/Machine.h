// All that the emitter needs from what runs a kernel: a GPU, or the emulator on the host.
#pragma once

#include "Builder.h"
#include "fusec/Kernel/Kernel.h"

namespace fusec::codegen {

/// `bytes` bytes at `base + offset * scale + displacement`. They travel as i32 words, of which
/// fewer than four bytes take the low end.
struct Access {
  const Instr *instr = nullptr;
  Space space = Space::Global;
  int bytes = 0;
  Value *base = nullptr;
  Value *offset = nullptr; ///< Optional, as are `clusterRank`, `mask` and `mbarrier`.
  int scale = 1;
  int64_t displacement = 0;
  Value *clusterRank = nullptr;
  Value *mask = nullptr;
  Reuse reuse = Reuse::Unknown;
  Value *mbarrier = nullptr;

  int words() const { return (bytes + 3) / 4; }
};

/// The bytes of an i32 from `first` on.
struct WordPart {
  Value *word = nullptr;
  int first = 0;
};

/// Those of an `instr::WarpgroupMultiply`. Variables are given by their stack slots.
struct WarpgroupOperands {
  std::optional<Access> left;
  Values leftFragments;
  Access right;
  Values sums;
  Value *accumulates = nullptr;
};

class Machine {
public:
  explicit Machine(Builder &builder) : builder(builder) {}
  virtual ~Machine() = default;

  /// Adds the kernel's function, and points the builder into it.
  virtual void beginKernel(const Kernel &kernel) = 0;
  /// Tells which of the graph's ops the code that follows comes from.
  virtual void locate(int /*origin*/) {}
  /// `element` is null for a scalar.
  virtual Value *param(int index, Value *element) = 0;
  virtual Value *special(instr::Special::Kind kind) = 0;

  virtual Value *elect(const Instr &elect) = 0;

  virtual Values load(const Access &access) = 0;
  virtual void store(const Access &access, ValueList words) = 0;
  /// Merges `words` into memory if the machine has an instruction for that, and says whether.
  virtual bool tryAtomic(const Access &access, Combiner combiner, DType type, ValueList words) = 0;
  struct Exchange {
    Value *found;
    Value *succeeded;
  };
  /// On integers of the access's size, without a mask. It may fail although it finds `expected`.
  virtual Exchange compareAndSwap(const Access &access, Value *expected, Value *desired) = 0;

  virtual Value *shuffle(const Instr &shuffle, Value *word, Value *lane) = 0;
  // The values are those of the instruction's registers, and null for those that are absent.
  virtual void sync(const Instr &sync) = 0;
  virtual void namedBarrier(const Instr &barrier, Value *number) = 0;
  virtual void initMbarrier(const Instr &init, Value *mbarrier) = 0;
  virtual void arrive(const Instr &arrive, Value *mbarrier, Value *bytes, Value *clusterRank,
                      Value *mask) = 0;
  virtual void wait(const Instr &wait, Value *mbarrier, Value *parity) = 0;
  virtual void asyncCopy(const Access &to, const Access &from) = 0;
  /// Any taps follow the coordinates.
  virtual void tensorCopy(const Access &shared, ValueList coordinates, Value *multicast) = 0;
  virtual void prefetch(Value *pointer, Value *offset, Value *bytes, Value *mask) = 0;
  virtual void prefetchTensorMap(int param) = 0;

  virtual Values loadFragments(const Access &row, bool transposes) = 0;
  virtual void storeFragments(const Access &row, bool transposes, ValueList words) = 0;
  /// `factors` are the words of the left and then of the right.
  virtual Values multiplyFragments(const Instr &multiply, DType type, ValueList factors,
                                   ValueList sums) = 0;
  virtual void warpgroupMultiply(const WarpgroupOperands &operands) = 0;
  /// `sums` are the variables' stack slots.
  virtual void warpgroupWait(const Instr &wait, ValueList sums) = 0;
  virtual void setRegisters(const Instr &set) = 0;
  virtual void trap(const Instr &trap) = 0;

  virtual Values assemble(const std::string &text, llvm::ArrayRef<llvm::Type *> resultTypes,
                          ValueList operands) = 0;
  /// The machine's own form of an operation, or null for the emitter's portable one.
  virtual Value *tryCompute(ScalarOp op, Accuracy accuracy, DType type, ValueList operands) = 0;
  /// An f32 or f64 function that LLVM has no instruction for.
  virtual Value *callMaths(ScalarOp op, DType type, ValueList operands) = 0;
  /// Truncates to i32 or i64, and saturates.
  virtual Value *floatToInt(Value *value, llvm::Type *type) = 0;
  /// `(word & mask) ^ flips`
  virtual Value *maskAndFlip(Value *word, uint32_t mask, uint32_t flips) = 0;
  /// A word that starts with `bytes` bytes of `low` and then as many of `high`.
  virtual Value *join(WordPart low, WordPart high, int bytes) = 0;
  /// Rounds two f32 values to neighbouring elements of a narrow float type, at a word's low end.
  virtual Value *roundPair(DType type, Value *low, Value *high) = 0;
  /// `a * b + c` on words of two 16-bit floats, where f32 would get it exactly.
  virtual Value *fmaPairs(DType type, Value *a, Value *b, Value *c) = 0;
  /// The f32 value of one of a word's narrow floats.
  virtual Value *widen(DType type, Value *word, int lane) = 0;

  Builder &builder;
};

/// Adds `kernel` to the machine's module.
void emitKernel(const Kernel &kernel, Machine &machine);

} // namespace fusec::codegen
