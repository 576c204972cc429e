// A summary is a reduction along the keys: the first and the last that show, and how many show
// unchanged. If that is all between the two, a kernel need not read the mask at all.
#include "MaskSummary.h"

#include "Rewrites.h"

#include "fusec/Fusion/Axes.h"

#include <algorithm>
#include <cmath>

namespace fusec {
namespace {

using enum ScalarOp;

/// With fewer keys there is hardly a tile to skip. With fewer readers, the pass costs as much.
constexpr int64_t leastKeys = 256, leastReaders = 4;
/// Graphs hide a key by adding the least finite number. That gives it no weight while its row has
/// any key above this.
constexpr double hidingBias = -1e30;

AxisSet maskAxes(const Attention &attention) {
  AxisSet axes = 0;
  for (Value value : {attention.shown, attention.bias})
    axes |= value ? attention.nest[value].axes : 0;
  return axes;
}

/// Whether a finite bias can hide a key: the summary must see all that the row's softmax does.
bool hasOnlyBias(const Attention &attention) {
  const Nest &nest = attention.nest;
  return !(attention.gradient && attention.gradient->isTransposed) && !attention.shown &&
         fixedBound(nest, attention.firstKey) == Expr(0) &&
         fixedBound(nest, attention.endKey) == attention.keys();
}

Expr rowOffset(const Attention &attention) {
  return positionAlong(attention.nest, toRun(maskAxes(attention) & ~only(attention.keyAxis)));
}

/// Its sinks have no tensors yet.
Nest summaryOf(const Attention &original) {
  AttentionEditor editor(original);
  NestBuilder &builder = editor.builder;
  const Attention &attention = editor.attention;
  auto test = [&](ScalarOp op, std::vector<Value> operands) {
    return builder.compute(op, DType::Bool, std::move(operands));
  };
  auto index = [&](const Expr &expr) {
    return builder.compute(Convert, DType::I32,
                           {builder.add({nest::Index{expr}, {}, {DType::I64}})});
  };
  Value counts =
      attention.shown ? attention.shown : builder.constant(Literal::ofInt(DType::Bool, 1));
  Value isUnchanged = counts;
  if (attention.bias) {
    const Value limit = builder.constant(
        Literal::ofFloat(DType::F32, hasOnlyBias(original) ? hidingBias : -INFINITY));
    const Value zero = builder.constant(Literal::ofFloat(DType::F32, 0));
    counts = test(And, {counts, test(Not, {test(Le, {attention.bias, limit})})});
    isUnchanged = test(And, {isUnchanged, test(Eq, {attention.bias, zero})});
  }
  const int axis = attention.keyAxis;
  auto store = [&](Combiner combiner, Value condition, const Expr &then, const Expr &otherwise) {
    const Value term =
        builder.compute(Select, DType::I32, {condition, index(then), index(otherwise)});
    builder.addSink(
        {.value = builder.add({nest::Reduce{combiner, only(axis)}, {term}, {DType::I32}}),
         .axes = maskAxes(original) & ~only(axis),
         .tensor = 0,
         .offset = rowOffset(original)});
  };
  store(Combiner::Min, counts, builder.axis(axis), attention.keys());
  store(Combiner::Max, counts, builder.axis(axis) + 1, 0);
  store(Combiner::Sum, isUnchanged, 1, 0);
  return normalizeAxes(std::move(builder).finish());
}

Attention withSummary(const Attention &original, const Nest &summary) {
  AttentionEditor editor(original);
  NestBuilder &builder = editor.builder;
  Attention &attention = editor.attention;
  auto integer = [&](ScalarOp op, std::vector<Value> operands) {
    return builder.compute(op, DType::I64, std::move(operands));
  };
  auto load = [&](size_t sink) {
    return integer(Convert,
                   {builder.load(summary.sinks[sink].tensor, DType::I32, rowOffset(original))});
  };
  Value first = load(0), end = load(1);
  if (hasOnlyBias(original)) {
    // A row that is all hidden by finite numbers weights all its keys.
    const Value isHidden = builder.compute(Le, DType::Bool, {end, first});
    first = integer(Select, {isHidden, attention.firstKey, first});
    end = integer(Select, {isHidden, attention.endKey, end});
  }
  attention.isPlain = builder.compute(Le, DType::Bool, {integer(Sub, {end, first}), load(2)});
  attention.firstKey = integer(Max, {attention.firstKey, integer(Min, {first, attention.endKey})});
  attention.endKey =
      integer(Min, {attention.endKey, integer(Max, {end, builder.constant({DType::I64, 0})})});
  return std::move(editor).finish();
}

} // namespace

std::optional<MaskSummaries::Use> MaskSummaries::summarize(const Attention &attention) {
  const AxisSet axes = maskAxes(attention),
                rows = toSet(attention.batch) | toSet(attention.groups) | toSet(attention.queries);
  if (!has(axes, attention.keyAxis) || atHints(attention.keys()) < leastKeys ||
      atHints(attention.nest.size(rows & ~axes)) < leastReaders)
    return std::nullopt;
  Nest summary = summaryOf(attention);
  const auto known = std::ranges::find_if(summaries, [&](const Nest &other) {
    return other.extents == summary.extents && other.ops == summary.ops &&
           other.sinks[0].offset == summary.sinks[0].offset;
  });
  if (known != summaries.end())
    return Use{withSummary(attention, *known), *known};
  for (Sink &sink : summary.sinks)
    sink.tensor = buffers.addTemporary(attention.nest.sinks.back().tensor, "mask", DType::I32,
                                       attention.nest.size(axes & rows));
  summaries.push_back(summary);
  return Use{withSummary(attention, summary), summary, true};
}

} // namespace fusec
