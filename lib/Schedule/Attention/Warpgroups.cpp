// The constructor emits the producer, whose warps then leave. All that follows is the consumers'.
#include "Warpgroups.h"

#include "Kernels.h"

#include <algorithm>

namespace fusec {
namespace {

using Sync = instr::Sync::Kind;

constexpr int sliceK = 16;

} // namespace

Warpgroups::Warpgroups(const AttentionContext &context, const ItemOrder &order)
    : count(context.tiling.rows / warpgroupRows),
      queries(context, context.products.scoring, context.products.query, context.tiling.rows,
              context.tiling.queryStages),
      keys(context, context.products.scoring, context.products.key, context.tiling.keys,
           context.tiling.stages),
      values(context, context.products.mixing, context.products.value, context.tiling.keys,
             context.tiling.stages),
      context(context), b(context.b), order(order) {
  const AttentionTiling &tiling = context.tiling;
  std::vector rings{&queries, &keys, &values};
  if (context.attention.hasSecondProduct())
    rings.push_back(&secondQueries.emplace(context, context.products.secondScoring,
                                           context.products.secondQuery, tiling.rows,
                                           tiling.queryStages));
  std::vector<Expr> staging;
  for (const AttentionResult &result : context.results)
    staging.push_back(
        b.allocateShared(tiling.multiplyingWarps() * result.tiling.stagingBufferBytes()));
  std::ranges::for_each(rings, &FactorRing::addPipeline);
  b.beforePriorKernels([&] {
    b.when(b.mask(eq(b.thread(), 0)),
           [&] { std::ranges::for_each(rings, &FactorRing::initialize); });
    b.sync(Sync::Block);
  });
  steps = b.newVariable(b.index(0));
  warp = b.uniformWarp();
  b.when(b.mask(lt(warp, warpsPerGroup)), [&] {
    if (count > 1)
      b.emit(instr::SetRegisters{count == 2 ? 40 : 32, false});
    b.when(b.mask(eq(warp, 0)), [&] { forEachItem(std::bind_front(&Warpgroups::produce, this)); });
    b.emit(instr::Exit{});
  });
  if (count > 1)
    b.emit(instr::SetRegisters{consumerRegisters(count), true});
  warp = context.held(warp - warpsPerGroup, tiling.multiplyingWarps());
  group = floorDiv(warp, warpsPerGroup);
  for (size_t i = 0; i < staging.size(); ++i)
    epilogues.emplace_back(context.storing[i],
                           staging[i] + warp * context.results[i].tiling.stagingBufferBytes());
  b.when(b.mask(eq(group, count - 1)), [&] { passTurn(); });
}

/// Each warpgroup has a barrier, at which it waits for the one before.
void Warpgroups::awaitTurn() {
  if (count > 1)
    b.emit(instr::NamedBarrier{b.i32(1 + group), 2 * warpgroupSize, true});
}

void Warpgroups::passTurn() {
  if (count > 1)
    b.emit(instr::NamedBarrier{b.i32(1 + mod(group + 1, count)), 2 * warpgroupSize, false});
}

void Warpgroups::finish() {
  b.when(b.mask(eq(group, 0)), [&] { awaitTurn(); });
  std::ranges::for_each(epilogues, &Epilogue::finish);
}

/// Blocks take each wave's items in alternate directions, which evens out their lengths.
void Warpgroups::forEachItem(
    const std::function<void(const AttentionItem &, const Expr &round)> &body) {
  const Expr blocks = max(order.blocks(), 1), whole = floorDiv(order.items, blocks);
  const Expr block = b.variable(b.special(instr::Special::Kind::Block), blocks);
  auto numberAt = [&](const Expr &round) {
    return round * blocks + select(mod(round, 2), blocks - 1 - block, block);
  };
  b.loop(context.held(whole + lt(numberAt(whole), order.items), whole + 2),
         [&](const Expr &counter) {
           const Expr round = context.held(counter, whole + 1);
           body(order.item(b, context.held(numberAt(round), order.items)), round);
         });
}

void Warpgroups::forEachRange(const AttentionItem &item, const RangeBody &body) {
  const int period = 2 * context.tiling.stages;
  context.forEachGroup(item, [&](const AttentionItem &place, const Expr &number) {
    const Expr base = b.variable(b.read(steps), period);
    const KeyRange range(context, place, 1);
    body(place, range, base, number);
    b.write(steps, b.index(mod(base + range.steps, period)));
  });
}

void Warpgroups::forEachStep(const KeyRange &range, int first,
                             const std::function<void(const Expr &step)> &body) {
  if (range.steps != first)
    b.loop(range.steps - first,
           [&](const Expr &counter) { body(context.held(counter, range.mostSteps) + first); });
}

void Warpgroups::produce(const AttentionItem &item, const Expr &round) {
  forEachRange(item, [&](const AttentionItem &place, const KeyRange &range, const Expr &base,
                         const Expr &number) {
    const Coordinates keyPlace = keys.placeOf(place.batch),
                      valuePlace = values.placeOf(place.batch);
    const Coordinates queryPlace = queries.placeOf(place.batch);
    const Coordinates secondPlace =
        secondQueries ? secondQueries->placeOf(place.batch) : Coordinates();
    auto fetchKeys = [&](const Expr &step) {
      keys.fetch(base + step, keyPlace, range.segment(step).start);
    };
    auto fetchValues = [&](const Expr &step) {
      values.fetch(base + step, valuePlace, range.segment(step).start);
    };
    // A softmax needs its values a step after its keys.
    const int lag = context.attention.gradient ? 0 : 1;
    b.when(b.elect(), [&] {
      fetchKeys(0);
      if (lag == 0)
        fetchValues(0);
      b.when(b.mask(eq(number, 0)), [&] {
        queries.fetch(round, queryPlace, item.row);
        if (secondQueries)
          secondQueries->fetch(round, secondPlace, item.row);
      });
      forEachStep(range, 1, [&](const Expr &step) {
        fetchKeys(step);
        fetchValues(step - lag);
      });
      if (lag > 0)
        fetchValues(range.steps - 1);
    });
    b.sync(Sync::Warp);
  });
}

void Warpgroups::score(const std::vector<int> &scores, const OperandTile &rows,
                       const OperandTile &keyTile, int headAxis) {
  for (int k = 0; k < context.attention.paddedSize(headAxis); k += sliceK)
    b.emit(instr::WarpgroupMultiply{scores, rows.matrix(b, group * warpgroupRows, k),
                                    keyTile.matrix(b, 0, k),
                                    k > 0 ? Reg() : b.integer(DType::Bool, 0)});
}

void Warpgroups::mix(const std::vector<int> &sums, const std::vector<int> &weights,
                     const OperandTile &right) {
  for (int k = 0; k < context.tiling.keys; k += sliceK) {
    const auto first = weights.begin() + k / 4;
    b.emit(instr::WarpgroupMultiply{
        .sums = sums, .right = right.matrix(b, 0, k), .leftFragments = {first, first + 4}});
  }
}

std::vector<int> Warpgroups::newWeights() {
  return b.newVariables(context.tiling.keys / 4, b.i32(0));
}

void Warpgroups::pack(const std::vector<int> &variables, const Tuple &weights) {
  for (size_t i = 0; i < variables.size(); ++i)
    b.write(variables[i], b.repack({weights[2 * i], weights[2 * i + 1]}, DType::I32)[0]);
}

} // namespace fusec
