// Each lane takes the bounds of a few rows, and the warp then combines them.
#include "KeyRange.h"

#include "Rewrites.h"

#include <algorithm>

namespace fusec {
namespace {

using enum ScalarOp;

/// A range starts on a multiple of this, which keeps loads along the keys aligned.
constexpr int keyGrain = 16;

/// A bound that is made of positions and sizes alone.
std::optional<Expr> asExpr(const Nest &nest, Value value) {
  if (const auto *index = nest[value].as<nest::Index>())
    return index->expr;
  const auto *compute = nest[value].as<nest::Compute>();
  if (!compute || nest[value].operands.size() != 2 || nest.type(value) != DType::I64)
    return fixedBound(nest, value);
  const std::optional<Expr> a = asExpr(nest, nest[value].operands[0]),
                            b = asExpr(nest, nest[value].operands[1]);
  if (!a || !b)
    return std::nullopt;
  switch (compute->op) {
  case Add: return *a + *b;
  case Sub: return *a - *b;
  case Min: return min(*a, *b);
  case Max: return max(*a, *b);
  default: return std::nullopt;
  }
}

/// Whether no values lie past those that a sequence's queries see. If the hints show that, the
/// launch must make sure of it. A gradient is not for caches, and need not care.
bool requireLastKeySeen(const AttentionContext &context) {
  const Attention &attention = context.attention;
  const std::optional<Expr> end = asExpr(attention.nest, attention.endKey);
  if (attention.gradient || !end)
    return attention.gradient.has_value();
  Coordinates last = axisIndices(attention.nest.extents);
  for (int axis : attention.queries)
    last[axis] = attention.nest.extents[axis] - 1;
  const Expr isSeen = ge(substitute(*end, axisFamily, last), attention.keys());
  if (isSeen.hasIndices() || atHints(isSeen) == 0)
    return false;
  context.b.require(isSeen);
  return true;
}

class RowBounds {
public:
  RowBounds(const AttentionContext &context, const AttentionItem &item)
      : b(context.b), attention(context.attention), lanes(std::min(context.tiling.rows, warpSize)),
        points(context.scoring, mod(b.thread(), lanes), lanes, lanes,
               {attention.queries, item.row, context.tiling.rows}, {},
               {{context.products.scoring.batch, item.batch}}) {
    std::vector roots{attention.firstKey.node, attention.endKey.node};
    if (attention.isPlain)
      roots.push_back(attention.isPlain.node);
    points.load(roots);
  }

  /// The Min or Max over the rows, or over those that see any key.
  Expr extreme(ScalarOp op, Value value, const Expr &most, bool skipsBlind = false) {
    if (const std::optional<Expr> fixed = fixedBound(attention.nest, value))
      return *fixed;
    auto at = [&](Value of, Point row) {
      return b.convert(points.values.at(of, row), b.indexType());
    };
    Reg result = at(value, 0);
    if ((attention.nest[value].axes & toSet(attention.queries)) != 0) {
      const Reg neutral = result = b.index(op == Min ? most : 0);
      for (Point row : points.inners) {
        Reg counts = b.mask(points.tile.isInside(row, toSet(attention.queries)));
        if (skipsBlind)
          counts =
              b.both(counts, b.apply(Lt, {at(attention.firstKey, row), at(attention.endKey, row)}));
        result = b.apply(op, {result, b.select(counts, at(value, row), neutral)});
      }
      for (int distance = 1; distance < lanes; distance *= 2)
        result = b.apply(op, {result, b.shuffle(instr::Shuffle::Kind::Xor, result, distance)});
    }
    // Through this shuffle, ptxas knows that the lanes agree.
    return b.variable(b.shuffle(instr::Shuffle::Kind::From, result, 0), most + 1);
  }

private:
  KernelBuilder &b;
  const Attention &attention;
  const int lanes;
  Points points;
};

} // namespace

KeyRange::KeyRange(const AttentionContext &context, const AttentionItem &item, const Expr &parts)
    : endsAtBound(context.tiling.engine == Engine::Warpgroups && !requireLastKeySeen(context)),
      context(context) {
  const Attention &attention = context.attention;
  const Expr &keys = attention.keys();
  const int tile = context.tiling.keys;
  RowBounds bounds(context, item);
  start = bounds.extreme(Min, attention.firstKey, keys, true);
  end = bounds.extreme(Max, attention.endKey, keys, true);
  commonStart = bounds.extreme(Max, attention.firstKey, keys);
  commonEnd = bounds.extreme(Min, attention.endKey, keys);
  if (attention.isPlain)
    isPlain = context.b.mask(eq(bounds.extreme(Min, attention.isPlain, 1), 1));

  if (!endsAtBound)
    start = floorDiv(start, keyGrain) * keyGrain;
  mostSteps = ceilDiv(keys, tile) + 1;
  const int least = context.tiling.engine == Engine::Warpgroups ? 1 : 0;
  steps = context.held(max(ceilDiv(end - start, tile) - least, 0), mostSteps) + least;
  if (endsAtBound)
    start = end - steps * tile;
  if (parts == 1)
    return;
  const Expr share = context.held(ceilDiv(steps, parts), mostSteps);
  const Expr before = context.held(min(item.part * share, steps), mostSteps);
  start = start + before * tile;
  steps = context.held(min(steps - before, share), mostSteps);
  end = context.held(min(end, start + steps * tile), keys + 1);
}

Segment KeyRange::segment(const Expr &step) const {
  const Attention &attention = context.attention;
  const int tile = context.tiling.keys;
  // The loads of a pipeline run some steps past the end.
  const Expr most = attention.keys() + (context.tiling.stages + 1) * tile;
  const Expr first = start + step * tile;
  return {.axes = {attention.keyAxis},
          .start = endsAtBound ? context.held(first + tile, most) - tile
                               : context.held(floorDiv(first, keyGrain), ceilDiv(most, keyGrain)) *
                                     keyGrain,
          .length = tile,
          .end = end};
}

Segment KeyRange::scoredSegment(const Expr &step) const {
  Segment keys = segment(step);
  if (!endsAtBound)
    keys.end.reset();
  return keys;
}

Expr KeyRange::isCut(const Expr &step) const {
  const int tile = context.tiling.keys;
  if (commonStart == 0 && commonEnd == context.attention.keys() && exactDiv(commonEnd, tile))
    return 0;
  const Expr first = segment(step).start;
  return !(ge(first, commonStart) && le(first + tile, commonEnd));
}

} // namespace fusec
