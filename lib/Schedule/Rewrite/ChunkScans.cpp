// A scan of few long rows becomes scans of many short ones.
#include "Rewrite.h"

#include "fusec/Fusion/NestBuilder.h"

#include <algorithm>

namespace fusec {
namespace {

class Chunker {
public:
  Chunker(const Nest &nest, int axis, int64_t chunk, Buffers &buffers)
      : nest(nest), axis(axis), chunkAxis(static_cast<int>(nest.extents.size())), buffers(buffers),
        extents(nest.extents) {
    extents[axis] = chunk;
    extents.push_back(ceilDiv(nest.extents[axis], chunk));
    axes = axisIndices(extents);
    within = axes[axis];
    chunkIndex = axes.back();
    Shape rowExtents = extents;
    rowExtents[axis] = 1;
    place = linearize(axisIndices(rowExtents), rowExtents);
    capacity = product(rowExtents);
    axes.pop_back();
    axes[axis] = chunkIndex * chunk + within;
    isInside = lt(axes[axis], nest.extents[axis]);
  }

  std::vector<Nest> run() && {
    NestBuilder totals(extents);
    NestBuilder prefixes(extents);
    NestBuilder rest(extents);
    std::map<int, std::vector<int>> prefixTensors;
    NestCopier(nest, totals, axes).copyOps([&](int number, const NestOp &op) {
      std::vector<Value> results = copyInChunks(totals, op);
      if (op.as<nest::Sweep>())
        prefixTensors[number] = scanTotals(totals, prefixes, op, results);
      return results;
    });

    NestCopier copy(nest, rest, axes);
    copy.copyOps([&](int number, const NestOp &op) {
      std::vector<Value> results = copyInChunks(rest, op);
      return op.as<nest::Sweep>() ? withPrefix(rest, op, prefixTensors[number], results) : results;
    });
    for (const Sink &original : nest.sinks) {
      Sink sink = copy(original);
      Value inside = condition(rest, isInside);
      sink.mask =
          sink.mask ? rest.compute(ScalarOp::And, DType::Bool, {sink.mask, inside}) : inside;
      rest.addSink(std::move(sink));
    }
    return {std::move(totals).finish(), std::move(prefixes).finish(), std::move(rest).finish()};
  }

private:
  static Value condition(NestBuilder &builder, const Expr &holds) {
    return builder.add({nest::Index{holds}, {}, {DType::Bool}});
  }

  std::vector<Value> copyInChunks(NestBuilder &builder, NestOp op) const {
    if (auto *sweep = std::get_if<nest::Sweep>(&op.kind))
      *sweep = {sweep->combiner, only(axis), within};
    // An op still has its old axes here, and the scanned one has kept its number.
    if (auto *load = std::get_if<nest::Load>(&op.kind); load && has(op.axes, axis))
      load->guard = load->guard && isInside;
    size_t count = op.types.size();
    return resultsOf(builder.add(std::move(op)), count);
  }

  std::vector<int> scanTotals(NestBuilder &totals, NestBuilder &prefixes, const NestOp &scan,
                              std::span<const Value> results) {
    AxisSet all = totals.peek().allAxes();
    NestOp acrossChunks{
        nest::Sweep{scan.as<nest::Sweep>()->combiner, only(chunkAxis), chunkIndex}, {}, scan.types};
    for (Value result : results) {
      int tensor = buffers.addTemporary("totals", scan.types[result.result], capacity);
      totals.addSink({.value = result,
                      .axes = all,
                      .tensor = tensor,
                      .offset = place,
                      .mask = condition(totals, eq(within, extents[axis] - 1))});
      acrossChunks.operands.push_back(prefixes.load(tensor, scan.types[result.result], place));
    }
    std::vector<int> tensors;
    for (Value result : resultsOf(prefixes.add(acrossChunks), results.size())) {
      tensors.push_back(buffers.addTemporary("prefixes", scan.types[result.result], capacity));
      prefixes.addSink(
          {.value = result, .axes = all & ~only(axis), .tensor = tensors.back(), .offset = place});
    }
    return tensors;
  }

  std::vector<Value> withPrefix(NestBuilder &builder, const NestOp &scan,
                                std::span<const int> tensors,
                                std::span<const Value> results) const {
    Combiner combiner = *scan.as<nest::Sweep>()->combiner;
    std::vector<Literal> neutral = identity(combiner, scan.types);
    Expr hasPrefix = gt(chunkIndex, 0);
    std::vector<Value> inputs;
    for (size_t i = 0; i < tensors.size(); ++i) {
      Value before =
          builder.add({nest::Load{tensors[i], place - 1, hasPrefix}, {}, {scan.types[i]}});
      inputs.push_back(
          builder.compute(ScalarOp::Select, scan.types[i],
                          {condition(builder, hasPrefix), before, builder.constant(neutral[i])}));
    }
    inputs.insert(inputs.end(), results.begin(), results.end());
    return builder.run(mergeProgram(combiner, scan.types), inputs);
  }

  const Nest &nest;
  int axis, chunkAxis;
  Buffers &buffers;
  Shape extents;
  Coordinates axes;
  Expr within, chunkIndex, isInside;
  Expr place, capacity; ///< Of a chunk's total.
};

} // namespace

std::vector<Nest> chunkScans(const Nest &nest, int axis, int64_t chunk, Buffers &buffers) {
  return Chunker(nest, axis, chunk, buffers).run();
}

} // namespace fusec
