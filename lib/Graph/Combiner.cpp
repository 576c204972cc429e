// The identity and the merging step of each combiner.
#include "fusec/Graph/Combiner.h"

#include "fusec/Support/Error.h"

#include <algorithm>
#include <array>

namespace fusec {
namespace {

constexpr std::array<std::string_view, 17> names = {"sum",
                                                    "product",
                                                    "max",
                                                    "min",
                                                    "xor",
                                                    "logaddexp",
                                                    "complex_product",
                                                    "argmax",
                                                    "argmin",
                                                    "last_argmax",
                                                    "last_argmin",
                                                    "topk",
                                                    "softmax",
                                                    "welford",
                                                    "complex_logaddexp",
                                                    "segmented_sum",
                                                    "segmented_product"};

using enum ScalarOp;

/// Writes the program that merges the tuples `a` and `b`.
class MergeWriter {
public:
  explicit MergeWriter(std::span<const DType> tuple) {
    for (std::vector<int> *side : {&a, &b}) {
      for (DType type : tuple) {
        side->push_back(static_cast<int>(types.size()));
        types.push_back(type);
      }
    }
  }

  ScalarProgram write(Combiner combiner) && {
    program.results = merge(combiner);
    return std::move(program);
  }

private:
  std::vector<int> merge(Combiner combiner) {
    bool isBool = types[0] == DType::Bool;
    switch (combiner) {
    case Combiner::Sum: return {op(isBool ? Or : Add, {a[0], b[0]})};
    case Combiner::Product: return {op(isBool ? And : Mul, {a[0], b[0]})};
    case Combiner::Max: return {op(Max, {a[0], b[0]})};
    case Combiner::Min: return {op(Min, {a[0], b[0]})};
    case Combiner::Xor: return {op(Xor, {a[0], b[0]})};
    case Combiner::LogAddExp: return logAddExp();
    case Combiner::ComplexProduct:
      return {op(Sub, {op(Mul, {a[0], b[0]}), op(Mul, {a[1], b[1]})}),
              op(Add, {op(Mul, {a[0], b[1]}), op(Mul, {a[1], b[0]})})};
    case Combiner::ArgMax: return argExtreme(true, false);
    case Combiner::ArgMin: return argExtreme(false, false);
    case Combiner::LastArgMax: return argExtreme(true, true);
    case Combiner::LastArgMin: return argExtreme(false, true);
    case Combiner::TopK: return topK();

    case Combiner::ComplexLogAddExp: return complexLogAddExp();
    case Combiner::SegmentedSum: return segmented(Add);
    case Combiner::SegmentedProduct: return segmented(Mul);
    default: bug("{} merges many tuples at once, and has no program", toString(combiner));
    }
  }

  int add(ScalarProgram::Step step) {
    types.push_back(step.type);
    program.steps.push_back(std::move(step));
    return static_cast<int>(types.size()) - 1;
  }

  int op(ScalarOp scalarOp, std::vector<int> operands) {
    DType type = isComparison(scalarOp) ? DType::Bool : types[operands.back()];
    return add({std::nullopt, scalarOp, type, std::move(operands)});
  }

  int number(double value) { return add({Literal::ofFloat(types[0], value), Add, types[0], {}}); }

  /// `x - largest`, but 0 where both are the same infinity.
  int distance(int x, int largest) {
    return op(Select, {op(Eq, {x, largest}), number(0), op(Sub, {x, largest})});
  }

  std::vector<int> logAddExp() {
    int larger = op(Max, {a[0], b[0]});
    int smaller = op(Min, {a[0], b[0]});
    return {op(Add, {larger, op(Log1p, {op(Exp, {distance(smaller, larger)})})})};
  }

  /// larger + log(1 + exp(smaller - larger)), ordered by the real parts.
  std::vector<int> complexLogAddExp() {
    int isLess = op(Lt, {a[0], b[0]});
    auto larger = [&](int part) { return op(Select, {isLess, b[part], a[part]}); };
    auto smaller = [&](int part) { return op(Select, {isLess, a[part], b[part]}); };
    int re = larger(0);
    int im = larger(1);
    int radius = op(Exp, {distance(smaller(0), re)});
    int angle = op(Sub, {smaller(1), im});
    int x = op(Add, {number(1), op(Mul, {radius, op(Cos, {angle})})});
    int y = op(Mul, {radius, op(Sin, {angle})});
    return {op(Add, {re, op(Log, {op(Hypot, {x, y})})}), op(Add, {im, op(Atan2, {y, x})})};
  }

  std::vector<int> segmented(ScalarOp combine) {
    return {op(Select, {b[1], b[0], op(combine, {a[0], b[0]})}), op(Or, {a[1], b[1]})};
  }

  std::vector<int> argExtreme(bool largest, bool last) {
    int better = op(Lt, {largest ? b[0] : a[0], largest ? a[0] : b[0]});
    int tied = op(Eq, {a[0], b[0]});
    if (isFloat(types[0])) {
      int aIsNan = op(Ne, {a[0], a[0]});
      better = op(Or, {better, op(And, {aIsNan, op(Eq, {b[0], b[0]})})});
      tied = op(Or, {tied, aIsNan});
    }
    int winsTie = op(Lt, {last ? b[1] : a[1], last ? a[1] : b[1]});
    int wins = op(Or, {better, op(And, {tied, winsTie})});
    return {op(Select, {wins, a[0], b[0]}), op(Select, {wins, a[1], b[1]})};
  }

  /// The larger of each pair from opposite ends is the top half, as a bitonic sequence.
  std::vector<int> topK() {
    size_t k = a.size();
    std::vector<int> top;
    for (size_t i = 0; i < k; ++i)
      top.push_back(op(Max, {a[i], b[k - 1 - i]}));
    for (size_t gap = k / 2; gap > 0; gap /= 2) {
      for (size_t i = 0; i < k; ++i) {
        if ((i & gap) != 0)
          continue;
        int x = top[i];
        int y = top[i + gap];
        int swapped = op(Lt, {x, y});
        top[i] = op(Select, {swapped, y, x});
        top[i + gap] = op(Select, {swapped, x, y});
      }
    }
    return top;
  }

  ScalarProgram program;
  std::vector<DType> types;
  std::vector<int> a, b;
};

} // namespace

std::string_view toString(Combiner combiner) { return names.at(static_cast<size_t>(combiner)); }

std::optional<Combiner> parseCombiner(std::string_view name) {
  const auto *found = std::ranges::find(names, name);
  if (found == names.end())
    return std::nullopt;
  return static_cast<Combiner>(found - names.begin());
}

std::vector<Literal> identity(Combiner combiner, std::span<const DType> types) {
  DType type = types.front();
  Literal zero = Literal::ofInt(type, 0);
  Literal one = Literal::ofInt(type, 1);
  Literal lowest = Literal::lowest(type);
  Literal highest = Literal::highest(type);
  switch (combiner) {
  case Combiner::Product: return {one};
  case Combiner::Min: return {highest};
  case Combiner::ComplexProduct: return {one, zero};
  case Combiner::ArgMax: return {lowest, Literal::highest(types[1])};
  case Combiner::ArgMin: return {highest, Literal::highest(types[1])};
  case Combiner::LastArgMax: return {lowest, Literal::lowest(types[1])};
  case Combiner::LastArgMin: return {highest, Literal::lowest(types[1])};
  case Combiner::SegmentedSum: return {zero, Literal::ofInt(types[1], 0)};
  case Combiner::SegmentedProduct: return {one, Literal::ofInt(types[1], 0)};
  case Combiner::ComplexLogAddExp:
  case Combiner::Softmax: return {lowest, zero};
  case Combiner::Max:
  case Combiner::LogAddExp:
  case Combiner::TopK: return std::vector(types.size(), lowest);
  default: return std::vector(types.size(), zero);
  }
}

ScalarProgram mergeProgram(Combiner combiner, std::span<const DType> types) {
  return MergeWriter(types).write(combiner);
}

} // namespace fusec
