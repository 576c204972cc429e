// Reductions, scans and sorts of values.
#include "ValAccess.h"

#include <algorithm>

namespace fusec {
namespace {

/// The nodes of a tuple, widened and broadcast to one shape.
std::vector<Value> nodesOf(const Vals &tuple) {
  Shape shape = broadcastShape(tuple);
  Trace *trace = findTrace(tuple);
  std::vector<Value> nodes;
  for (const Val &x : tuple) {
    Val own = ValAccess::withOwner(x, trace);
    expect(own, !isComplex(x.type()), "real numbers");
    nodes.push_back(expand(widen(own), shape).node());
  }
  return nodes;
}

Vals valuesOf(const std::vector<Value> &nodes, const Val &operand) {
  Vals values;
  for (Value node : nodes)
    values.push_back(ValAccess::derived(Val(operand.trace(), node), operand));
  return values;
}

/// Fits `combiner` to one tensor of any dtype; `fold` reduces or scans a tuple of real ones.
template <typename Fold> Val foldOne(Combiner combiner, const Val &x, Fold fold) {
  if (x.type() == DType::Bool && combiner <= Combiner::Product)
    combiner = combiner == Combiner::Sum ? Combiner::Max : Combiner::Min;
  if (combiner == Combiner::Sum)
    return mapParts(x, [&](const Val &part) { return fold(combiner, Vals{part})[0]; });
  if (isComplex(x.type()) && combiner == Combiner::Product) {
    Vals parts = fold(Combiner::ComplexProduct, Vals{real(x), imag(x)});
    return makeComplex(parts[0], parts[1]);
  }
  expect(x, combiner != Combiner::Xor || !isFloat(x.type()), "integers or bools");
  return fold(combiner, Vals{x})[0];
}

} // namespace

Vals reduce(Combiner combiner, const Vals &tuple, std::vector<int> axes, bool keepDim) {
  Builder &builder = tuple[0].trace().builder;
  std::vector<Value> nodes = nodesOf(tuple);
  Shape kept = builder.shape(nodes[0]);
  if (kept.empty() || axes.empty())
    return valuesOf(nodes, tuple[0]);
  std::ranges::sort(axes);
  Vals results = valuesOf(builder.reduce({combiner, axes}, nodes), tuple[0]);
  if (!keepDim)
    return results;
  std::vector<int> others;
  for (int axis = 0; axis < int(kept.size()); ++axis) {
    if (std::ranges::binary_search(axes, axis))
      kept[axis] = 1;
    else
      others.push_back(axis);
  }
  for (Val &result : results)
    result = broadcastInDim(result, kept, others);
  return results;
}

Val reduce(Combiner combiner, const Val &x, std::vector<int> axes, bool keepDim) {
  return foldOne(combiner, x, [&](Combiner fitted, const Vals &tuple) {
    return reduce(fitted, tuple, axes, keepDim);
  });
}

Val sum(const Val &x, std::vector<int> axes, bool keepDim) {
  return reduce(Combiner::Sum, x, std::move(axes), keepDim);
}

Val mean(const Val &x, std::vector<int> axes, bool keepDim) {
  Val count = x.trace().scalar(reducedCount(x, axes));
  return sum(x, std::move(axes), keepDim) / count;
}

Expr reducedCount(const Val &x, const std::vector<int> &axes) {
  Expr count = 1;
  if (x.rank() > 0)
    for (int axis : axes)
      count = count * x.size(axis);
  return count;
}

Vals largest(const Val &keys, int axis, int count) {
  return valuesOf(keys.trace().builder.reduce({Combiner::TopK, {axis}}, {keys.node()}, count),
                  keys);
}

Vals scan(Combiner combiner, const Vals &tuple, int axis) {
  Builder &builder = tuple[0].trace().builder;
  std::vector<Value> nodes = nodesOf(tuple);
  if (!builder.shape(nodes[0]).empty())
    nodes = builder.scan({combiner, axis}, nodes);
  return valuesOf(nodes, tuple[0]);
}

Val scan(Combiner combiner, const Val &x, int axis) {
  return foldOne(combiner, x,
                 [&](Combiner fitted, const Vals &tuple) { return scan(fitted, tuple, axis); });
}

Val argSort(const Val &keys) {
  if (keys.rank() > 0)
    expect(keys, lt(keys.shape().back(), int64_t{1} << 31), "fewer than 2^31 elements to sort");
  return {keys.trace(), keys.trace().builder.argSort(keys.node())};
}

} // namespace fusec
