// How reductions, scans and scatters merge two tuples of values into one.
#pragma once

#include "fusec/Support/ScalarOp.h"

#include <vector>

namespace fusec {

/// Each is associative. A tuple holds no narrow floats, but in a scatter.
enum class Combiner : uint8_t {
  Sum,
  Product,
  Max, ///< Keeps NaN; on bool it is "any".
  Min,
  Xor,
  LogAddExp,
  ComplexProduct, ///< (real, imaginary)
  ArgMax,         ///< (value, integer index): NaN beats all, and the lowest index wins ties.
  ArgMin,
  LastArgMax, ///< As ArgMax, but the highest index wins ties.
  LastArgMin,
  /// The k largest integers, descending, for k a power of two. An element enters as itself followed
  /// by k - 1 lowest values, so a reduction takes one operand and gives k results.
  TopK,
  Softmax, ///< (maximum, sum of exp(x - maximum)); made by schedules only.
  Welford, ///< (mean, sum of squared deviations, count); made by schedules only.

  // For scans only.
  ComplexLogAddExp, ///< (real, imaginary)
  SegmentedSum,     ///< (value, whether it starts a segment): a sum that restarts at each segment.
  SegmentedProduct,
};

std::string_view toString(Combiner combiner);
std::optional<Combiner> parseCombiner(std::string_view name);

/// Straight-line code over numbered values: the inputs come first, then one value for each step.
struct ScalarProgram {
  struct Step {
    std::optional<Literal> constant; ///< If set, the step is this constant and has no operands.
    ScalarOp op = ScalarOp::Add;
    DType type = DType::F32;
    std::vector<int> operands;
  };
  std::vector<Step> steps;
  std::vector<int> results;

  /// Adds the steps through the `constant` and `compute` of an IR's builder.
  template <typename Builder, typename T>
  std::vector<T> build(Builder &builder, std::vector<T> values) const {
    auto pick = [&](const std::vector<int> &numbers) {
      std::vector<T> picked;
      for (int number : numbers)
        picked.push_back(values[number]);
      return picked;
    };
    for (const Step &step : steps)
      values.push_back(step.constant ? builder.constant(*step.constant)
                                     : builder.compute(step.op, step.type, pick(step.operands)));
    return pick(results);
  }
};

/// The tuple that leaves any other unchanged.
std::vector<Literal> identity(Combiner combiner, std::span<const DType> types);
/// Takes the earlier tuple followed by the later one, and gives their merger. But for scans'
/// own, swapping the two gives the same bits, so threads that exchange partial results all agree.
ScalarProgram mergeProgram(Combiner combiner, std::span<const DType> types);

} // namespace fusec
