// A product is the sum of two broadcast factors multiplied, the form that Fusion/Matmul.h knows.
#include "Product.h"

#include "../ValAccess.h"

#include <algorithm>
#include <numeric>

namespace fusec {
namespace {

int positionOf(const Labels &labels, int label) {
  auto found = std::ranges::find(labels, label);
  return found == labels.end() ? -1 : int(found - labels.begin());
}

Expr extentIn(const Factor &factor, int label) {
  int axis = positionOf(factor.labels, label);
  return axis < 0 ? 1 : factor.value.size(axis);
}

Expr commonExtent(const Factor &a, const Factor &b, int label) {
  Expr first = extentIn(a, label), second = extentIn(b, label);
  if (first == 1 || second == 1)
    return first * second;
  expectAxis(b.value, positionOf(b.labels, label), first);
  return second.isConstant() ? second : first;
}

/// `result` as a batch of matrices: the labels of both factors, then those of `a`, then those of
/// `b`. Axes of 1 stay where they are.
Labels asMatrices(const Factor &a, const Factor &b, Labels result) {
  auto group = [&](int label) {
    return std::pair(extentIn(a, label) == 1, extentIn(b, label) == 1);
  };
  auto isUnit = [&](int label) { return group(label) == std::pair(true, true); };
  Labels sorted = result;
  std::erase_if(sorted, isUnit);
  std::ranges::stable_sort(sorted, {}, group);
  auto next = sorted.begin();
  for (int &label : result)
    if (!isUnit(label))
      label = *next++;
  return result;
}

Val spread(const Factor &factor, const Grid &grid, const Labels &labels) {
  Coordinates source;
  for (int label : factor.labels)
    source.push_back(extentIn(factor, label) == 1 ? 0 : grid[positionOf(labels, label)]);
  return grid.read(factor.value, source);
}

Val sumOfProducts(const Val &a, const Val &b, const std::vector<int> &axes) {
  if (!isComplex(a.type()))
    return sum(a * b, axes);
  Vals parts;
  for (const Val &x : {real(a), imag(a)})
    for (const Val &y : {real(b), imag(b)})
      parts.push_back(sum(x * y, axes));
  Val re = parts[0] - parts[3];
  return makeComplex(re, parts[1] + parts[2]);
}

} // namespace

Labels labelRange(int first, int count) {
  Labels labels(count);
  std::iota(labels.begin(), labels.end(), first);
  return labels;
}

Val Factor::ordered(const Labels &order) const {
  std::vector<int> axes;
  for (int label : order)
    axes.push_back(positionOf(labels, label));
  return permute(value, axes);
}

const Val &expectTypeOf(const Val &model, const Val &x) {
  expect(x, x.type() == model.type(), fmt::format("the dtype {}", toString(model.type())));
  return x;
}

void expectAxis(const Val &x, int axis, const Expr &size) {
  expect(x, eq(x.size(axis), size),
         fmt::format("a size of {} along axis {}", toString(size), axisOf(x, axis)));
}

Val contract(const Factor &a, const Factor &b, const Labels &result, std::optional<DType> type) {
  const Labels kept = asMatrices(a, b, result);
  return Factor{contractInOrder(a, b, kept, type), kept}.ordered(result);
}

Val contractInOrder(const Factor &a, const Factor &b, const Labels &result,
                    std::optional<DType> type) {
  expectTypeOf(a.value, b.value);
  Labels all = result;
  for (int label : chain({a.labels, b.labels}))
    if (positionOf(all, label) < 0)
      all.push_back(label);
  Shape extents;
  for (int label : all)
    extents.push_back(commonExtent(a, b, label));

  Grid grid(a.value.trace(), extents);
  Val first = spread(a, grid, all), second = spread(b, grid, all);
  Val total =
      sumOfProducts(first, second, labelRange(int(result.size()), int(all.size() - result.size())));
  return type ? narrowTo(total, *type) : total;
}

Val inSlabs(const Val &x) {
  return mapParts(x, [](const Val &part) {
    Trace &trace = part.trace();
    prim::Reindex mark{.source = axisIndices(part.shape()), .inSlabs = true};
    return Val(trace, trace.builder.reindex(part.node(), part.shape(), mark));
  });
}

Val matmul(const Val &a, const Val &b) {
  constexpr int row = 0, column = 1, depth = 2;
  for (const Val &x : {a, b})
    expect(expectNotBool(x), x.rank() > 0, "a rank of at least 1");
  expectAxis(b, b.rank() > 1 ? -2 : 0, a.size(-1));
  auto batch = [](int rank) { return rank > 2 ? labelRange(2 - rank, rank - 2) : Labels(); };
  Labels rows = a.rank() > 1 ? Labels{row} : Labels();
  Labels columns = b.rank() > 1 ? Labels{column} : Labels();
  return contract({a, chain({batch(a.rank()), rows, {depth}})},
                  {b, chain({batch(b.rank()), {depth}, columns})},
                  chain({batch(std::max(a.rank(), b.rank())), rows, columns}));
}

Val linear(const Val &x, const Val &weight, const std::optional<Val> &bias) {
  expectRank(weight, 1, 2);
  expect(x, x.rank() > 0, "a rank of at least 1");
  expectAxis(expectTypeOf(x, weight), -1, x.size(-1));
  Val total = matmul(x, moveAxis(weight, 0, weight.rank() - 1));
  return bias ? total + expand(expectTypeOf(x, *bias), total.shape()) : total;
}

} // namespace fusec
