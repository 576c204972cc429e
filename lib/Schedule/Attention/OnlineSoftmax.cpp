// Weights are exponentials of the scores less the largest so far. When that moves, the earlier sums
// are corrected.
#include "OnlineSoftmax.h"

#include "../Emit/Collectives.h"
#include "Masks.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace fusec {

using enum ScalarOp;

OnlineSoftmax::OnlineSoftmax(const AttentionContext &context, const KeyRange &range,
                             const AttentionItem &item, const Expr &row)
    : context(context), b(context.b), attention(context.attention), item(item), firstRow(row),
      scores(context, range, item, row) {
  for (Row &own : rows)
    own = {b.newVariable(number(-INFINITY)), b.newVariable(number(-INFINITY)),
           b.newVariable(number(0))};
}

void OnlineSoftmax::startStep(const Expr &step) {
  scores.start(step);
  if (attention.weightFactor)
    scores.load({&attention.weightFactor, 1});
}

Reg OnlineSoftmax::combine(Combiner combiner, const Tuple &terms, bool acrossLanes) {
  std::vector<MaskedTuple> elements;
  for (Reg term : terms)
    elements.push_back({{term}});
  Partials partials{Folder(b, combiner, {DType::F32})};
  partials.rows = {partials.folder.combine(elements)};
  if (acrossLanes)
    allReduce(b, scores.points().tile.team(only(attention.keyAxis)), {&partials, 1}, 0);
  return partials.rows[0][0];
}

void OnlineSoftmax::exponentiate(Row &row, Tuple &terms) {
  const Reg old = b.read(row.peak);
  const Reg peak = b.apply(Max, {old, combine(Combiner::Max, terms, true)});
  b.write(row.peak, peak);
  // While all is -inf the sums stay 0, where -inf - -inf would spoil them for good.
  const Reg base = b.select(b.apply(Eq, {peak, number(-INFINITY)}), number(0), peak);
  // Beside the peak's exponential, which is about 1, a denormal one does not count.
  auto power = [&](Reg x) { return b.apply(Exp2, {x}, Accuracy::Fast); };
  const double rate = scores.scale * std::numbers::log2e;
  if (rate > 1 && (!isCapped(attention) || attention.bias)) {
    auto weightOf = [&](Reg x) {
      return power(b.apply(Mul, {b.apply(Sub, {x, base}), number(rate)}));
    };
    row.correction = weightOf(old);
    std::ranges::transform(terms, terms.begin(), weightOf);
    return;
  }
  // One FMA scales and shifts, and so leaves the shift's rounding error in every exponent. Where
  // that would be large, the scores' own errors are too, and a power of two makes the shift exact.
  constexpr double largestShift = 0x1p24;
  const Reg factor = b.select(b.apply(Lt, {b.apply(Abs, {base}), number(largestShift / rate)}),
                              number(rate), number(std::exp2(std::ceil(std::log2(rate)))));
  const Reg shift = b.apply(Mul, {base, factor});
  row.correction = power(b.apply(Sub, {b.read(row.shift), shift}));
  b.write(row.shift, b.select(b.apply(Eq, {peak, number(-INFINITY)}), peak, shift));
  for (Reg &score : terms)
    score = power(b.apply(Fma, {score, factor, b.apply(Neg, {shift})}));
}

void OnlineSoftmax::weigh(std::span<const int> products) {
  scores.finish(products);
  Points &points = scores.points();
  b.origin = attention.nest[attention.total].origin;
  for (size_t i = 0; i < rows.size(); ++i) {
    Row &row = rows[i];
    Tuple weights;
    for (size_t column = 0; column < points.inners.size(); ++column)
      weights.push_back(b.read(products[sumIndex(i, column)]));
    exponentiate(row, weights);
    for (size_t column = 0; column < weights.size(); ++column) {
      const Reg factor =
          attention.weightFactor
              ? points.values.at(attention.weightFactor, points.outers[i] + points.inners[column])
              : number(1);
      b.write(products[sumIndex(i, column)], b.apply(Mul, {weights[column], factor}));
    }
    b.write(row.total, b.apply(Fma, {b.read(row.total), row.correction,
                                     combine(Combiner::Sum, weights, false)}));
  }
}

void OnlineSoftmax::rescale(std::span<const int> sums) {
  for (size_t column = 0; column < sums.size() / rows.size(); ++column) {
    for (size_t row = 0; row < rows.size(); ++row) {
      const int sum = sums[sumIndex(row, column)];
      b.write(sum, b.apply(Mul, {b.read(sum), rows[row].correction}));
    }
  }
}

WarpTile OnlineSoftmax::finish(std::vector<int> sums) {
  // Two passes over a row of nothing but -inf give NaN, and over an empty row no sum at all.
  const Reg hasKeys = b.mask(gt(attention.keys(), 0));
  const Reg blindTotal =
      context.tiling.splitWaves > 0 ? number(0) : b.select(hasKeys, number(NAN), number(1));
  Tuple peaks, totals;
  for (const Row &row : rows) {
    const Reg peak = b.read(row.peak), total = combine(Combiner::Sum, {b.read(row.total)}, true);
    peaks.push_back(b.apply(Mul, {peak, number(scores.scale)}));
    totals.push_back(b.select(b.apply(Eq, {peak, number(-INFINITY)}), blindTotal, total));
  }
  return {item.batch, item.part, {firstRow}, 0, {std::move(sums)}, {{peaks, totals}}};
}

} // namespace fusec
