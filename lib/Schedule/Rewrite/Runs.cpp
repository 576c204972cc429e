// Every point of a run exists, so loads at one place have one mask, and a thread can share them.
#include "Rewrite.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/NestBuilder.h"

namespace fusec {

Nest inRuns(const Nest &nest, int axis, int length) {
  const Expr &extent = nest.extents[axis];
  const std::optional<Expr> wholeRuns = exactDiv(extent, length);
  Shape extents = nest.extents;
  extents[axis] = wholeRuns.value_or(ceilDiv(extent, length));
  extents.emplace_back(length);
  Coordinates axes = axisIndices(extents);
  const Expr start = axes[axis] * length;
  axes[axis] = (wholeRuns ? start : min(start, extent - length)) + axes.back();
  if (wholeRuns)
    return withAxes(nest, extents, axes);

  NestBuilder builder(extents);
  const Value isNew = builder.add({nest::Index{ge(axes[axis], start)}, {}, {DType::Bool}});
  NestCopier copy(nest, builder, axes);
  copy.copyOps([&](int number, NestOp op) -> std::vector<Value> {
    if (!has(nest.ops[number].combinedAxes(), axis))
      return {};
    const std::vector<Literal> neutral = identity(op.as<nest::Reduce>()->combiner, op.types);
    for (size_t i = 0; i < op.operands.size(); ++i)
      op.operands[i] = builder.compute(ScalarOp::Select, op.types[i],
                                       {isNew, op.operands[i], builder.constant(neutral[i])});
    return resultsOf(builder.add(op), op.types.size());
  });
  for (const Sink &original : nest.sinks) {
    Sink sink = copy(original);
    if (has(original.axes, axis))
      sink.mask =
          sink.mask ? builder.compute(ScalarOp::And, DType::Bool, {sink.mask, isNew}) : isNew;
    builder.addSink(std::move(sink));
  }
  return std::move(builder).finish();
}

} // namespace fusec
