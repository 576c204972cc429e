// The kernel gives the power and the second product, and the evaluator makes the weights of them.
#include "GradientWeights.h"

#include <algorithm>
#include <numbers>

namespace fusec {

using enum ScalarOp;

GradientWeights::GradientWeights(const AttentionContext &context, const KeyRange &range,
                                 const AttentionItem &item, const Expr &row)
    : b(context.b), attention(context.attention), gradient(attention.gradient.value()),
      scores(context, range, item, row) {
  std::vector<Value> roots, given{gradient.power, gradient.secondProduct};
  for (const Gradient::Sum &sum : gradient.sums)
    roots.push_back(sum.weight);
  if (!isByKey(gradient.logTotal))
    roots.push_back(gradient.logTotal);
  for (int number : opsBetween(attention.nest, roots, given))
    if (attention.nest.ops[number].as<nest::Load>() && isByKey({number}))
      keyLoads.push_back({number});
  std::ranges::copy(keyLoads, std::back_inserter(given));
  ownOps = opsBetween(attention.nest, roots, given);
}

bool GradientWeights::isByKey(Value value) const {
  const AxisSet axes = attention.nest[value].axes;
  return has(axes, attention.keyAxis) && (axes & toSet(attention.queries)) == 0 &&
         attention.nest.type(value) == DType::F32;
}

void GradientWeights::startStep(const Expr &step) {
  scores.start(step);
  scores.points().values.issueLoads(ownOps);
  std::vector<int> roots;
  for (Value load : keyLoads)
    roots.push_back(load.node);
  if (isByKey(gradient.logTotal))
    roots.push_back(gradient.logTotal.node);
  if (!roots.empty())
    scores.keys().load(roots);
}

std::vector<Tuple> GradientWeights::weigh(std::span<const int> products,
                                          std::span<const int> secondProducts) {
  scores.finish(products);
  b.origin = attention.nest[gradient.power].origin;
  Points &points = scores.points();
  auto number = [&](double value) { return b.constant(Literal::ofFloat(DType::F32, value)); };
  // A bias may be so large that it overflows unless the log is taken from it first.
  const bool subtractsFirst = scores.scale == 1;
  const double shiftFactor = subtractsFirst ? -1 : -std::numbers::log2e;
  const Tuple shifts =
      isByKey(gradient.logTotal) ? scores.atColumns(gradient.logTotal, shiftFactor) : Tuple();
  for (Value load : keyLoads) {
    const Tuple values = scores.atColumns(load);
    for (size_t column = 0; column < values.size(); ++column)
      points.values.define(load.node, points.inners[column], {values[column]});
  }

  std::vector<Tuple> weights(gradient.sums.size(), Tuple(products.size()));
  for (size_t column = 0; column < points.inners.size(); ++column) {
    for (size_t row = 0; row < points.outers.size(); ++row) {
      const Point point = points.outers[row] + points.inners[column];
      const size_t place = sumIndex(row, column);
      const Reg score = b.read(products[place]);
      const Reg shift =
          shifts.empty()
              ? b.apply(Mul, {points.values.at(gradient.logTotal, point), number(shiftFactor)})
              : shifts[column];
      const Reg exponent =
          subtractsFirst ? b.apply(Mul, {b.apply(Add, {score, shift}), number(std::numbers::log2e)})
                         : b.apply(Fma, {score, number(scores.scale * std::numbers::log2e), shift});
      points.values.define(gradient.power.node, point, {b.apply(Exp2, {exponent}, Accuracy::Fast)});
      if (gradient.secondProduct)
        points.values.define(gradient.secondProduct.node, point, {b.read(secondProducts[place])});
      for (size_t i = 0; i < weights.size(); ++i)
        weights[i][place] =
            b.convert(points.values.at(gradient.sums[i].weight, point), attention.type);
    }
  }
  return weights;
}

} // namespace fusec
