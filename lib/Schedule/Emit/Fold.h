// Combining values within one thread.
#pragma once

#include "KernelBuilder.h"

namespace fusec {

using Tuple = std::vector<Reg>;

/// One operand tuple of a reduction, which counts only where its mask holds.
struct MaskedTuple {
  Tuple values;
  Reg mask;
};

/// A combiner on registers.
class Folder {
public:
  Folder(KernelBuilder &b, Combiner combiner, std::vector<DType> types);

  Tuple identity() const;
  Tuple merge(const Tuple &earlier, const Tuple &later) const;
  Tuple select(Reg mask, const Tuple &whenTrue, const Tuple &whenFalse) const;
  /// `total`, which may be empty, merged with all of `elements`.
  Tuple absorb(const Tuple &total, std::span<const MaskedTuple> elements) const;

  const std::vector<DType> types;

private:
  Tuple mergeAll(std::vector<Tuple> tuples) const;
  Tuple mergeRuns(std::span<const MaskedTuple> elements) const;
  Tuple largestSorted(std::vector<Tuple> elements) const;
  Tuple firstExtreme(std::span<const MaskedTuple> elements) const;
  Tuple absorbSoftmax(const Tuple &total, std::span<const MaskedTuple> elements) const;
  Tuple absorbWelford(const Tuple &total, std::span<const MaskedTuple> elements) const;
  Reg reduce(Combiner with, std::span<const MaskedTuple> elements,
             const std::function<Reg(Reg)> &transform) const;
  Reg number(double value) const { return b.constant(Literal::ofFloat(types[0], value)); }
  Reg approximate(ScalarOp op, Reg value) const;

  KernelBuilder &b;
  Combiner combiner;
  ScalarProgram program;
};

} // namespace fusec
