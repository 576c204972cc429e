// Finds, however the graph spelled them, pairs of reductions that can share one pass over a row.
#include "fusec/Fusion/Online.h"

#include "fusec/Fusion/NestBuilder.h"

#include <cmath>

namespace fusec {
namespace {

using enum ScalarOp;

class Matcher {
public:
  explicit Matcher(const Nest &nest) : nest(nest) {}

  std::optional<SoftmaxParts> softmax(const NestOp &sum) const {
    const NestOp *power = applying(sum.operands[0], Exp);
    const NestOp *shifted = power ? applying(power->operands[0], Sub) : nullptr;
    if (!shifted || !reduces(shifted->operands[1], Combiner::Max, shifted->operands[0], sum))
      return std::nullopt;
    return SoftmaxParts{shifted->operands[0], shifted->operands[1]};
  }

  /// For sum((x - mean(x))^2): x.
  Value variance(const NestOp &sum) const {
    const NestOp *square = applying(sum.operands[0], Mul);
    if (!square || square->operands[0] != square->operands[1])
      return {};
    const NestOp *deviation = applying(square->operands[0], Sub);
    if (!deviation)
      return {};
    Value x = deviation->operands[0];
    Expr count = nest.size(sum.combinedAxes());
    const NestOp *quotient = applying(deviation->operands[1], Div);
    const NestOp *scaled = applying(deviation->operands[1], Mul);
    const NestOp *mean = quotient ? quotient : scaled;
    bool matches =
        mean && reduces(mean->operands[0], Combiner::Sum, x, sum) &&
        (quotient ? isCount(mean->operands[1], count) : isShare(mean->operands[1], count));
    return matches ? x : Value();
  }

private:
  const NestOp *applying(Value value, ScalarOp op) const {
    const auto *compute = nest[value].as<nest::Compute>();
    return compute && compute->op == op ? &nest[value] : nullptr;
  }

  bool reduces(Value value, Combiner combiner, Value operand, const NestOp &like) const {
    const auto *reduce = nest[value].as<nest::Reduce>();
    return reduce && *reduce == nest::Reduce{combiner, like.combinedAxes()} &&
           nest[value].operands[0] == operand;
  }

  bool isNumber(Value value, double number) const {
    const auto *constant = nest[value].as<nest::Constant>();
    return constant && constant->value == Literal::ofFloat(nest.type(value), number);
  }

  bool isCount(Value value, const Expr &count) const {
    if (count.isConstant())
      return isNumber(value, static_cast<double>(count.constantTerm()));
    while (applying(value, Convert) && !isNarrowFloat(nest.type(value)))
      value = nest[value].operands[0];
    const auto *index = nest[value].as<nest::Index>();
    return index && index->expr == count;
  }

  bool isShare(Value value, const Expr &count) const {
    if (count.isConstant())
      return isNumber(value, 1 / static_cast<double>(count.constantTerm()));
    const NestOp *reciprocal = applying(value, Reciprocal);
    return reciprocal && isCount(reciprocal->operands[0], count);
  }

  const Nest &nest;
};

} // namespace

std::optional<SoftmaxParts> asSoftmax(const Nest &nest, const NestOp &sum) {
  return Matcher(nest).softmax(sum);
}

Nest withOnlineReductions(const Nest &nest) {
  Matcher matcher(nest);
  std::map<int, Value> maxima, exponentialSums, squareSums; // Each with its x.
  std::map<int, Accuracy> accuracies;
  for (int number = 0; number < static_cast<int>(nest.ops.size()); ++number) {
    const NestOp &op = nest.ops[number];
    const auto *reduce = op.as<nest::Reduce>();
    if (!reduce || reduce->combiner != Combiner::Sum || !isFloat(op.types[0]))
      continue;
    if (auto match = matcher.softmax(op)) {
      exponentialSums[number] = maxima[match->peak.node] = match->input;
      accuracies[number] = accuracies[match->peak.node] =
          nest[op.operands[0]].as<nest::Compute>()->accuracy;
    } else if (Value x = matcher.variance(op)) {
      squareSums[number] = x;
    }
  }

  NestBuilder builder(nest.extents);
  NestCopier copy(nest, builder, axisIndices(nest.extents));
  copy.copyAll([&](int number, const NestOp &op) -> std::vector<Value> {
    DType type = op.types[0];
    auto online = [&](Combiner combiner, Value x, size_t results) {
      return resultsOf(builder.add({nest::Reduce{combiner, op.combinedAxes(), accuracies[number]},
                                    {copy(x)},
                                    std::vector(results, type)}),
                       results);
    };
    if (squareSums.contains(number))
      return {online(Combiner::Welford, squareSums[number], 3)[1]};
    if (maxima.contains(number))
      return {online(Combiner::Softmax, maxima[number], 2)[0]};
    if (!exponentialSums.contains(number))
      return {};
    // Two passes over a row of nothing but -inf give NaN.
    std::vector<Value> state = online(Combiner::Softmax, exponentialSums[number], 2);
    Value lowest = builder.constant(Literal::lowest(type));
    Value isMasked = builder.compute(Eq, DType::Bool, {state[0], lowest});
    Value hasPoints =
        builder.add({nest::Index{gt(nest.size(op.combinedAxes()), 0)}, {}, {DType::Bool}});
    Value isUndefined = builder.compute(And, DType::Bool, {isMasked, hasPoints});
    Value nan = builder.constant(Literal::ofFloat(type, NAN));
    return {builder.compute(Select, type, {isUndefined, nan, state[1]})};
  });
  return std::move(builder).finish();
}

} // namespace fusec
