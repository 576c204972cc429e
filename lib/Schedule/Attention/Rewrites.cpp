// The nest keeps its ops, even those that no sink needs, since a kernel works from its parts.
#include "Rewrites.h"

#include "fusec/Fusion/Axes.h"

#include <algorithm>

namespace fusec {

using enum ScalarOp;

AttentionEditor::AttentionEditor(const Attention &original, const Replace &replace)
    : builder(original.nest.extents), attention(original) {
  NestCopier copy(original.nest, builder, axisIndices(original.nest.extents));
  copy.copyOps([&](int number, const NestOp &) {
    const Value replacement = replace ? replace(builder, number) : Value();
    return replacement ? std::vector{replacement} : std::vector<Value>();
  });
  Attention &a = attention;
  std::vector values{&a.query, &a.key,      &a.value,        &a.product, &a.peak,
                     &a.total, &a.weighted, &a.weightFactor, &a.input,   &a.score,
                     &a.bias,  &a.shown,    &a.firstKey,     &a.endKey,  &a.isPlain};
  if (a.gradient) {
    Gradient &g = *a.gradient;
    values.insert(values.end(), {&g.logTotal, &g.power, &g.secondQuery, &g.secondProduct});
    for (Gradient::Sum &sum : g.sums)
      values.insert(values.end(), {&sum.weight, &sum.sum});
  }
  for (Value *value : values)
    *value = copy(*value);
  for (Sink &sink : attention.nest.sinks)
    sink = copy(sink);
}

Attention AttentionEditor::finish() && {
  attention.nest.ops = builder.peek().ops;
  if (!builder.peek().sinks.empty())
    attention.nest.sinks = builder.peek().sinks;
  return std::move(attention);
}

void storeFirst(AttentionChain &chain, Value value, AxisSet axes, const nest::Load &place) {
  const Nest &nest = chain.attention.nest;
  NestBuilder storing(nest.extents);
  NestCopier copy(nest, storing, axisIndices(nest.extents));
  copy.copyOps();
  storing.addSink({copy(value), axes, place.tensor, place.offset});
  chain.before.push_back(std::move(storing).finish());
}

void copyFactor(AttentionChain &chain, AttentionFactor factor, Buffers &buffers) {
  using enum AttentionFactor;
  auto valueIn = [&](Attention &of) -> auto & {
    if (factor == SecondQuery)
      return of.gradient.value().secondQuery;
    return factor == Query ? of.query : (factor == Key ? of.key : of.value);
  };
  Attention &attention = chain.attention;
  const Nest &nest = attention.nest;
  AxisSet axes = nest[valueIn(attention)].axes;
  axes |= only(factor == Query || factor == Key ? attention.depthAxis() : attention.columnAxis());
  axes |=
      factor == Query || factor == SecondQuery ? toSet(attention.queries) : only(attention.keyAxis);
  const int tensor = buffers.addTemporary(attention.nest.sinks.back().tensor, "copy",
                                          attention.type, nest.size(axes));
  const Expr offset = positionAlong(nest, toRun(axes));

  storeFirst(chain, valueIn(attention), axes, {tensor, offset});
  AttentionEditor loading(attention);
  valueIn(loading.attention) = loading.builder.load(tensor, attention.type, offset);
  chain.attention = std::move(loading).finish();
}

void splitKeys(AttentionChain &chain, const Expr &parts, const Expr &mostRows, Buffers &buffers) {
  const Attention &attention = chain.attention;
  const Nest &nest = attention.nest;
  const AxisSet rows = toSet(attention.batch) | toSet(attention.queries);
  const Expr &columns = nest.extents[attention.columnAxis()];
  const Expr column = axisIndices(nest.extents)[attention.columnAxis()];
  const int result = attention.nest.sinks.back().tensor;
  const int peaks = buffers.addTemporary(result, "peaks", DType::F32, mostRows);
  const int totals = buffers.addTemporary(result, "totals", DType::F32, mostRows);
  const int sums = buffers.addTemporary(result, "sums", DType::F32, mostRows * columns);

  // In the merge, the parts take the place of the keys.
  Shape extents = nest.extents;
  extents[attention.keyAxis] = parts;
  NestBuilder merge(extents);
  const Expr merged = positionAlong(nest, toRun(rows)) * parts + merge.axis(attention.keyAxis);
  auto reduce = [&](Combiner combiner, Value terms) {
    return merge.add({nest::Reduce{combiner, only(attention.keyAxis)}, {terms}, {DType::F32}});
  };
  merge.origin = nest[attention.total].origin;
  const Value partPeak = merge.load(peaks, DType::F32, merged);
  const Value peak = reduce(Combiner::Max, partPeak);
  const Value weight = merge.add({nest::Compute{Exp, Accuracy::Relaxed},
                                  {merge.compute(Sub, DType::F32, {partPeak, peak})},
                                  {DType::F32}});
  auto sumOf = [&](int tensor, const Expr &offset) {
    return reduce(Combiner::Sum,
                  merge.compute(Mul, DType::F32, {merge.load(tensor, DType::F32, offset), weight}));
  };
  const std::map<int, Value> results{
      {attention.peak.node, peak},
      {attention.total.node, sumOf(totals, merged)},
      {attention.weighted.node, sumOf(sums, merged * columns + column)}};
  NestCopier(nest, merge, axisIndices(extents)).copyAll([&](int number, const NestOp &) {
    return results.contains(number) ? std::vector{results.at(number)} : std::vector<Value>();
  });
  chain.after.push_back(std::move(merge).finish());

  AttentionEditor editor(attention);
  const Expr row = positionAlong(nest, toRun(rows)) * parts + Expr::index(partFamily, 0, parts);
  editor.builder.addSink({editor.attention.peak, rows, peaks, row});
  editor.builder.addSink({editor.attention.total, rows, totals, row});
  editor.builder.addSink({editor.attention.weighted, rows | only(attention.columnAxis()), sums,
                          row * columns + column});
  chain.attention = std::move(editor).finish();
}

std::optional<Expr> fixedBound(const Nest &nest, Value bound) {
  if (const auto *constant = nest[bound].as<nest::Constant>())
    return constant->value.toInt();
  const auto *index = nest[bound].as<nest::Index>();
  return index && !index->expr.hasIndices() ? std::optional(index->expr) : std::nullopt;
}

} // namespace fusec
