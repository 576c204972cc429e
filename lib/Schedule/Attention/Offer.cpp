// The variants are, in order: those for a few queries, with the keys split or whole; warpgroups; a
// kernel that later GPUs can run too; and one for any size and alignment.
#include "Offer.h"

#include "../ForcedTiling.h"
#include "FactorRing.h"
#include "Kernels.h"
#include "Lookups.h"

#include "fusec/Fusion/Axes.h"

#include <algorithm>
#include <bit>

namespace fusec {
namespace {

/// With no more keys, the launch that merges the parts takes longer than a split saves.
constexpr int unsplitSteps = 4;
/// Many queries are split too if they leave most of the GPU idle for more keys than this.
constexpr int keysForFewBlocks = 1024;

class AttentionPlanner {
public:
  AttentionPlanner(const Attention &attention, Planner &planner)
      : attention(attention), planner(planner), buffers(planner.buffers), offers(planner),
        rows(attention.size(attention.queries)) {}

  Steps run(const Attention &unsummarized) && {
    // Under a sliding window, most of a table would go unread.
    const std::optional<AttentionChain> withTables =
        fixedBound(unsummarized.nest, unsummarized.firstKey)
            ? withStoredLookups(attention, planner.options.slabBytes, buffers)
            : std::nullopt;
    if (withTables)
      offerTilings(*withTables);
    if (!withTables || !std::ranges::all_of(withTables->required, always))
      offerTilings({.attention = attention});
    offer({.attention = unsummarized}, tilingForAnySize(), 1);
    return std::move(offers).finish();
  }

private:
  std::optional<AttentionTiling> pick(std::vector<AttentionTiling> tilings) const {
    for (const std::string &word : wordsOf(planner.options.tiling))
      keepTilings(tilings, word);
    return tilings.empty() ? std::nullopt : std::optional(tilings[0]);
  }

  /// One warp's, unless the hints show a few more.
  int fewRows() const {
    const int64_t usual = std::max<int64_t>(atHints(rows), stripRows);
    return usual > warpgroupRows ? stripRows : static_cast<int>(std::bit_ceil(uint64_t(usual)));
  }

  /// Where equal items fill the GPU in one wave, a deeper ring loads as fast as a split would, and
  /// saves its merge.
  void offerOneWave(const AttentionChain &chain) {
    constexpr int stages = 3;
    std::vector<AttentionTiling> tilings =
        warpTilings(chain.attention, fewRows(), false, planner.target);
    std::erase_if(tilings, [](const AttentionTiling &tiling) { return tiling.stages != stages; });
    const std::optional<AttentionTiling> deep = pick(std::move(tilings));
    if (!deep || (attention.nest[attention.endKey].axes & toSet(attention.batch)) != 0)
      return;
    const ItemOrder order(attention, *deep);
    const Expr fills =
        le(rows, fewRows()) && ge(2 * order.items, 3 * smCount()) && le(order.items, order.slots);
    if (atHints(fills) == 1)
      offer(chain, *deep, fills);
  }

  void offerFewQueries(const AttentionChain &chain) {
    offerOneWave(chain);
    if (const auto split = pick(warpTilings(chain.attention, fewRows(), true, planner.target))) {
      const Expr &keys = attention.keys();
      const Expr wideItems = attention.size(attention.batch) * ceilDiv(rows, 2 * warpgroupRows);
      const Expr isWorthwhile = le(rows, std::max(fewRows(), 2 * stripRows)) ||
                                (le(4 * wideItems, smCount()) && gt(keys, keysForFewBlocks));
      offer(chain, *split, isWorthwhile && gt(keys, unsplitSteps * split->keys));
    }
    if (const auto whole = pick(warpTilings(chain.attention, fewRows(), false, planner.target)))
      offer(chain, *whole, le(rows, fewRows()));
  }

  void offerTilings(AttentionChain chain) {
    if (!attention.gradient)
      offerFewQueries(chain);
    if (planner.target.hasWarpgroups())
      offerWarpgroups(chain);
    if (offers.isComplete() || (!attention.gradient && always(le(rows, fewRows()))))
      return;
    if (const auto tiling =
            pick(warpTilings(chain.attention, warpgroupRows, false, planner.target)))
      offer(withContiguousHeads(std::move(chain), {}), *tiling, 1);
  }

  /// Many queries read each key again and again, so it is worth storing as TMA could read it. So is
  /// the query, for tiles of `queryRows`.
  AttentionChain withContiguousHeads(AttentionChain chain, std::optional<int> queryRows) {
    const Attention original = chain.attention;
    const AttentionProducts products(original, buffers.tensors());
    auto check = [&](AttentionFactor which, const Matmul &product, const Operand &factor,
                     std::optional<int> lines) {
      if (factor.value && lines && !tileFactor(original, product, factor, *lines))
        copyFactor(chain, which, buffers);
    };
    check(AttentionFactor::Query, products.scoring, products.query, queryRows);
    check(AttentionFactor::SecondQuery, products.secondScoring, products.secondQuery, queryRows);
    check(AttentionFactor::Key, products.scoring, products.key, stripRows);
    check(AttentionFactor::Value, products.mixing, products.value, stripRows);
    return chain;
  }

  bool tilesQueries(const Attention &candidate, int lines) const {
    const AttentionProducts products(candidate, buffers.tensors());
    return tileFactor(candidate, products.scoring, products.query, lines) &&
           (!candidate.hasSecondProduct() ||
            tileFactor(candidate, products.secondScoring, products.secondQuery, lines));
  }

  void offerWarpgroups(AttentionChain given) {
    if (always(le(rows, warpgroupRows)))
      return;
    // The heads of a group share a tile only if TMA can interleave them.
    Attention &tiled = given.attention;
    if (!tilesQueries(tiled, warpgroupRows)) {
      tiled.batch.insert(tiled.batch.end(), tiled.queries.begin() + 1, tiled.queries.end());
      tiled.queries.resize(1);
    }
    const auto tiling =
        pick(warpgroupTilings(tiled, planner.target, planner.options.savesRegisters));
    if (!tiling)
      return;
    const AttentionChain chain = withContiguousHeads(given, tiling->rows);
    // A copy may have too many axes for a tensor map, or none of its elements at the hints.
    const AttentionProducts products(chain.attention, buffers.tensors());
    if (tilesQueries(chain.attention, tiling->rows) &&
        tileFactor(chain.attention, products.scoring, products.key, tiling->keys) &&
        tileFactor(chain.attention, products.mixing, products.value, tiling->keys))
      offer(chain, *tiling, gt(tiled.size(tiled.queries), warpgroupRows));
  }

  void offer(AttentionChain chain, const AttentionTiling &tiling, const Expr &preferred) {
    const ItemOrder order(chain.attention, tiling);
    std::vector<Expr> required = chain.required;
    if (chain.attention.isPlain)
      required.push_back(le(attention.keys(), std::numeric_limits<int32_t>::max()));
    if (tiling.splitWaves > 0)
      required.push_back(gt(order.parts, 1));
    offers.add(toString(tiling), required, preferred, [&] {
      if (tiling.splitWaves > 0)
        splitKeys(chain, order.parts,
                  min(order.items, order.slots * tiling.splitWaves) * min(rows, tiling.rows),
                  buffers);
      Steps steps;
      for (const Nest &copy : chain.before)
        std::ranges::move(planner.plan(copy), std::back_inserter(steps));
      steps.emplace_back(Choice{{planner.launch("", draft(chain.attention, order))}});
      for (const Nest &merge : chain.after)
        std::ranges::move(planMerge(merge), std::back_inserter(steps));
      return steps;
    });
  }

  /// A reduction gets threads for the most parts that it may have, so a few have their own.
  Steps planMerge(const Nest &merge) {
    constexpr int fewParts = 16;
    Offers merges(planner);
    const Expr &parts = merge.extents[attention.keyAxis];
    for (const Expr &most : {Expr(fewParts), parts}) {
      Shape extents = merge.extents;
      extents[attention.keyAxis] = min(parts, most);
      merges.add(most == parts ? "many parts" : "few parts", {le(parts, most)}, 1, [&] {
        return planner.plan(withAxes(merge, extents, axisIndices(extents)), {.maySplit = false});
      });
    }
    return std::move(merges).finish();
  }

  Draft draft(const Attention &planned, const ItemOrder &order) {
    const AttentionTiling &tiling = order.tiling;
    return draftWithLeastIndices(planned.nest, tiling.fitsAnySize, [&](DType indexType) {
      KernelBuilder b = planner.newKernel(indexType, tiling.threads());
      const AttentionContext context(b, buffers, planned, tiling);
      if (tiling.engine == Engine::Warpgroups)
        (planned.gradient ? emitWarpgroupGradient : emitWarpgroupKernel)(context, order);
      else
        emitWarpKernel(context, order);
      return finishDraft(std::move(b), order.blocks(), tiling.blocksPerSm);
    });
  }

  const Attention &attention;
  Planner &planner;
  Buffers &buffers;
  Offers offers;
  const Expr rows;
};

} // namespace

Steps planAttention(const Attention &attention, const Attention &summarized, Planner &planner) {
  return AttentionPlanner(summarized, planner).run(attention);
}

} // namespace fusec
