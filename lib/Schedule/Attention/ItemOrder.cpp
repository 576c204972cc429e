// Blocks that run at once should share their keys, which then stay in L2. So batches go in
// sections of about two waves. Within a section, items of uneven length go by length, in
// alternate directions and ending with the shortest, so that each wave's items are alike.
#include "ItemOrder.h"

namespace fusec {
namespace {

/// A part has at least this many tiles of keys. To make a second wave it needs many more.
constexpr int leastSteps = 2, leastStepsInWaves = 8;
constexpr int mostParts = 128;

} // namespace

ItemOrder::ItemOrder(const Attention &attention, const AttentionTiling &tiling)
    : tiling(tiling), isUneven(attention.boundsVaryWithQueries()),
      isFalling((attention.nest[attention.endKey].axes & toSet(attention.queries)) == 0),
      batches(attention.size(attention.batch)),
      tiles(ceilDiv(attention.size(attention.queries), tiling.rows)),
      slots(smCount() * tiling.blocksPerSm) {
  if (tiling.splitWaves > 0) {
    const Expr whole = max(batches * tiles, 1), steps = ceilDiv(attention.keys(), tiling.keys);
    const Expr inOneWave = min(floorDiv(slots, whole), floorDiv(steps, leastSteps));
    const Expr inWaves =
        min(floorDiv(slots * tiling.splitWaves, whole), floorDiv(steps, leastStepsInWaves));
    parts = min(max(max(inOneWave, inWaves), 1), mostParts);
  }
  items = batches * tiles * parts;
}

AttentionItem ItemOrder::item(KernelBuilder &b, const Expr &number) const {
  auto held = [&](const Expr &value, const Expr &extent) {
    return extent == 1 ? 0 : b.hold(value, extent);
  };
  const Expr count = max(tiles, 1), whole = max(batches * tiles, 1);
  const Expr part = held(floorDiv(number, whole), parts);
  const Expr rest = held(number - part * whole, batches * tiles);
  if (!isUneven || tiles == 1) {
    const Expr batch = held(floorDiv(rest, count), batches);
    return {batch, part, held(rest - batch * count, tiles) * tiling.rows};
  }
  const Expr all = max(batches, 1);
  const Expr width = ceilDiv(all, ceilDiv(all, ceilDiv(2 * slots, count)));
  const Expr sections = ceilDiv(all, width);
  const Expr section = held(floorDiv(rest, width * count), sections);
  const Expr within = held(rest - section * width * count, width * count);
  const Expr own = held(min(batches - section * width, width) - 1, width) + 1;
  const Expr rank = held(floorDiv(within, own), tiles);
  const Expr rises = held(mod(sections - section - (isFalling ? 0 : 1), 2), 2);
  return {held(section * width + within - rank * own, batches), part,
          held(select(rises, rank, tiles - 1 - rank), tiles) * tiling.rows};
}

} // namespace fusec
