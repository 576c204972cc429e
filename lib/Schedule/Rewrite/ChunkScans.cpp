// A scan of few long rows becomes scans of many short ones.
#include "Rewrite.h"

#include "fusec/Fusion/NestBuilder.h"

#include <algorithm>

namespace fusec {
namespace {

/// Some chunks of each row, which a new last axis counts.
struct Chunks {
  Shape extents;
  Coordinates axes; ///< Those of the original nest.
  Expr within, index, isInside;
  Expr place; ///< Of a chunk's total.
};

class Chunker {
public:
  Chunker(const Nest &nest, int axis, int64_t chunk, bool endsApart, Buffers &buffers)
      : nest(nest), axis(axis), chunkAxis(static_cast<int>(nest.extents.size())), chunk(chunk),
        endsApart(endsApart), buffers(buffers), totalExtents(nest.extents) {
    const Expr &length = nest.extents[axis];
    totalExtents[axis] = 1;
    totalExtents.push_back(endsApart ? floorDiv(length, chunk) : ceilDiv(length, chunk));
    body = chunksFrom(0, totalExtents.back());
    if (endsApart)
      body.isInside = 1;
  }

  std::vector<Nest> run() && {
    NestBuilder totals(body.extents);
    NestBuilder prefixes(body.extents);
    NestCopier(nest, totals, body.axes).copyOps([&](int number, const NestOp &op) {
      std::vector<Value> results = copyInChunks(totals, body, op);
      if (op.as<nest::Sweep>())
        prefixTensors[number] = scanTotals(totals, prefixes, op, results);
      return results;
    });
    std::vector<Nest> nests{std::move(totals).finish(), std::move(prefixes).finish(), rest(body)};
    if (endsApart)
      nests.push_back(rest(chunksFrom(totalExtents.back(), 1)));
    return nests;
  }

private:
  static Value condition(NestBuilder &builder, const Expr &holds) {
    return builder.add({nest::Index{holds}, {}, {DType::Bool}});
  }

  Chunks chunksFrom(const Expr &first, const Expr &count) const {
    Shape extents = nest.extents;
    extents[axis] = chunk;
    extents.push_back(count);
    Coordinates axes = axisIndices(extents);
    const Expr within = axes[axis], index = first + axes.back();
    Coordinates total = axes;
    total[axis] = 0;
    total.back() = index;
    axes.pop_back();
    axes[axis] = index * chunk + within;
    return {extents,
            axes,
            within,
            index,
            lt(axes[axis], nest.extents[axis]),
            linearize(total, totalExtents)};
  }

  std::vector<Value> copyInChunks(NestBuilder &builder, const Chunks &chunks, NestOp op) const {
    if (auto *sweep = std::get_if<nest::Sweep>(&op.kind))
      *sweep = {sweep->combiner, only(axis), chunks.within};
    // An op still has its old axes here, and the scanned one has kept its number.
    if (auto *load = std::get_if<nest::Load>(&op.kind); load && has(op.axes, axis))
      load->guard = load->guard && chunks.isInside;
    size_t count = op.types.size();
    return resultsOf(builder.add(std::move(op)), count);
  }

  std::vector<int> scanTotals(NestBuilder &totals, NestBuilder &prefixes, const NestOp &scan,
                              std::span<const Value> results) {
    const Expr capacity = product(totalExtents);
    AxisSet all = totals.peek().allAxes();
    NestOp acrossChunks{
        nest::Sweep{scan.as<nest::Sweep>()->combiner, only(chunkAxis), body.index}, {}, scan.types};
    for (Value result : results) {
      int tensor = buffers.addTemporary("totals", scan.types[result.result], capacity);
      totals.addSink({.value = result,
                      .axes = all,
                      .tensor = tensor,
                      .offset = body.place,
                      .mask = condition(totals, eq(body.within, chunk - 1))});
      acrossChunks.operands.push_back(prefixes.load(tensor, scan.types[result.result], body.place));
    }
    std::vector<int> tensors;
    for (Value result : resultsOf(prefixes.add(acrossChunks), results.size())) {
      tensors.push_back(buffers.addTemporary("prefixes", scan.types[result.result], capacity));
      prefixes.addSink({.value = result,
                        .axes = all & ~only(axis),
                        .tensor = tensors.back(),
                        .offset = body.place});
    }
    return tensors;
  }

  /// The original nest for these chunks, with each scan going on from the chunks before.
  Nest rest(const Chunks &chunks) const {
    NestBuilder builder(chunks.extents);
    NestCopier copy(nest, builder, chunks.axes);
    copy.copyOps([&](int number, const NestOp &op) {
      std::vector<Value> results = copyInChunks(builder, chunks, op);
      return op.as<nest::Sweep>()
                 ? withPrefix(builder, chunks, op, prefixTensors.at(number), results)
                 : results;
    });
    for (const Sink &original : nest.sinks) {
      Sink sink = copy(original);
      Value inside = condition(builder, chunks.isInside);
      sink.mask =
          sink.mask ? builder.compute(ScalarOp::And, DType::Bool, {sink.mask, inside}) : inside;
      builder.addSink(std::move(sink));
    }
    return std::move(builder).finish();
  }

  static std::vector<Value> withPrefix(NestBuilder &builder, const Chunks &chunks,
                                       const NestOp &scan, std::span<const int> tensors,
                                       std::span<const Value> results) {
    Combiner combiner = *scan.as<nest::Sweep>()->combiner;
    std::vector<Literal> neutral = identity(combiner, scan.types);
    Expr hasPrefix = gt(chunks.index, 0);
    std::vector<Value> inputs;
    for (size_t i = 0; i < tensors.size(); ++i) {
      Value before =
          builder.add({nest::Load{tensors[i], chunks.place - 1, hasPrefix}, {}, {scan.types[i]}});
      inputs.push_back(
          builder.compute(ScalarOp::Select, scan.types[i],
                          {condition(builder, hasPrefix), before, builder.constant(neutral[i])}));
    }
    inputs.insert(inputs.end(), results.begin(), results.end());
    return builder.run(mergeProgram(combiner, scan.types), inputs);
  }

  const Nest &nest;
  int axis, chunkAxis;
  int64_t chunk;
  bool endsApart;
  Buffers &buffers;
  Shape totalExtents;
  Chunks body;                                   ///< The chunks that have totals.
  std::map<int, std::vector<int>> prefixTensors; ///< For each scan.
};

} // namespace

std::vector<Nest> chunkScans(const Nest &nest, int axis, int64_t chunk, bool endsApart,
                             Buffers &buffers) {
  return Chunker(nest, axis, chunk, endsApart, buffers).run();
}

} // namespace fusec
