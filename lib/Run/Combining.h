// The interpreter's primitives that work along axes: reductions, scans and sorts.
#pragma once

#include "Rounding.h"

namespace fusec::reference {

using Operands = std::vector<const Tensor *>;

/// Runs a combiner's merge program.
class Merger {
public:
  Merger(Combiner combiner, std::span<const DType> types);

  /// `result` may be either of the other tuples.
  void operator()(const Literal *earlier, const Literal *later, Literal *result);

private:
  ScalarProgram program;
  size_t width;
  std::vector<Literal> values;
};

/// Each fills in `results`, which have their types and shapes already.
void reduce(const prim::Reduce &reduction, const Operands &operands, std::vector<Tensor> &results,
            Rounding &rounding);
void scan(const prim::Scan &scan, const Operands &operands, std::vector<Tensor> &results,
          Rounding &rounding);
void argSort(const Tensor &keys, Tensor &result);

} // namespace fusec::reference
