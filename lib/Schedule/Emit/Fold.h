// Combining values within one thread.
#pragma once

#include "KernelBuilder.h"

#include "fusec/Fusion/Nest.h"

namespace fusec {

using Tuple = std::vector<Reg>;

/// One operand tuple of a reduction, which counts only where its mask holds.
struct MaskedTuple {
  Tuple values;
  Reg mask;
};

/// What `Folder::absorb` takes for a Reduce: its operands or, for a sum of products, their factors.
const std::vector<Value> &absorbedValues(const Nest &nest, const NestOp &reduce);

/// A combiner on registers.
class Folder {
public:
  /// Merges a tuple with those of other threads.
  using Across = std::function<Tuple(const Folder &, Tuple)>;

  Folder(KernelBuilder &b, Combiner combiner, std::vector<DType> types);
  /// For the Reduce or scan with that number.
  Folder(KernelBuilder &b, const Nest &nest, int number);

  Tuple identity() const;
  /// Not for Softmax and Welford.
  Tuple merge(const Tuple &earlier, const Tuple &later) const;
  Tuple select(Reg mask, const Tuple &whenTrue, const Tuple &whenFalse) const;
  /// `total`, which may be empty, merged with all of `elements`.
  Tuple absorb(const Tuple &total, std::span<const MaskedTuple> elements) const;
  /// For an ArgMax or ArgMin: one tuple for each run of elements that share a mask. Within a run
  /// the indices must rise.
  std::vector<MaskedTuple> extremesOfRuns(std::span<const MaskedTuple> elements) const;
  /// The merger of whole tuples, and through `across` of other threads' too.
  Tuple combine(std::span<const MaskedTuple> tuples, const Across &across = {}) const;

  const std::vector<DType> types;

private:
  using Term = std::function<Reg(const Tuple &)>;

  Tuple mergeAll(std::vector<Tuple> tuples) const;
  Reg reduce(Combiner with, std::span<const MaskedTuple> elements, const Term &term,
             const Across &across = {}) const;
  Reg sumOfSquares(std::span<const MaskedTuple> elements, Reg mean) const;

  Tuple absorbProducts(const Tuple &total, std::span<const MaskedTuple> factors) const;
  Reg extremeOf(std::span<const MaskedTuple> elements, const Across &across = {}) const;
  Reg isExtreme(Reg value, Reg extreme) const;
  Tuple firstExtreme(std::span<const MaskedTuple> elements, const Across &across) const;
  Tuple softmax(std::span<const MaskedTuple> elements, const Across &across) const;
  Tuple absorbWelford(const Tuple &total, std::span<const MaskedTuple> elements) const;
  Tuple combineWelford(std::span<const MaskedTuple> tuples, const Across &across) const;
  Reg shareOfOne(Reg count) const;
  Reg number(double value) const { return b.constant(Literal::ofFloat(types[0], value)); }

  KernelBuilder &b;
  Combiner combiner;
  Accuracy accuracy = Accuracy::Full;
  bool hasSmallKeys = false; ///< Of a TopK: they lie in [0, 2^52).
  ScalarProgram program;
};

} // namespace fusec
