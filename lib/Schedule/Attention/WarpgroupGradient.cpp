// A warpgroup's registers hold either a step's two products or its weights, so it waits for each
// of its products. Meanwhile the tensor cores work for the other warpgroups.
#include "Kernels.h"

#include "GradientWeights.h"
#include "Warpgroups.h"

namespace fusec {
namespace {

using Sync = instr::Sync::Kind;
using Variables = std::vector<int>;

class GradientEmitter {
public:
  GradientEmitter(const AttentionContext &context, const ItemOrder &order)
      : context(context), b(context.b), attention(context.attention),
        gradient(attention.gradient.value()), groups(context, order) {}

  void run() {
    std::vector residents{&groups.queries};
    if (groups.secondQueries)
      residents.push_back(&*groups.secondQueries);
    groups.forEachItem([&](const AttentionItem &item, const Expr &round) {
      const Expr row = item.row + groups.warp * stripRows;
      std::vector<Variables> sums;
      for (const AttentionResult &result : context.results)
        sums.push_back(context.newSums(result.tiling.columns));
      for (FactorRing *ring : residents)
        ring->pipeline().wait(round);
      groups.forEachRange(item, [&](const AttentionItem &place, const KeyRange &range,
                                    const Expr &base, const Expr &group) {
        GradientWeights weigher(context, range, place, row);
        groups.forEachStep(range, 0, [&](const Expr &step) {
          weigher.startStep(step);
          const std::array<Variables, 2> products = score(round, base + step);
          const Expr isLast =
              eq(step + 1, range.steps) && eq(group + 1, attention.size(attention.groups));
          for (FactorRing *ring : residents)
            ring->pipeline().release(round, isLast);
          std::vector<Variables> packed;
          for (const Tuple &weights : weigher.weigh(products[0], products[1]))
            groups.pack(packed.emplace_back(groups.newWeights()), weights);
          mix(sums, packed, base + step);
        });
      });
      for (size_t i = 0; i < sums.size(); ++i)
        groups.epilogues[i].run({item.batch, item.part, {row}, 0, {sums[i]}}, [] {});
    });
    groups.finish();
  }

private:
  void finishProducts(std::span<const Variables> results) {
    b.sync(Sync::CommitProducts);
    groups.passTurn();
    instr::WarpgroupWait wait;
    for (const Variables &variables : results)
      wait.sums.insert(wait.sums.end(), variables.begin(), variables.end());
    b.emit(std::move(wait));
  }

  std::array<Variables, 2> score(const Expr &round, const Expr &step) {
    std::array products{context.newSums(context.tiling.keys),
                        context.newSums(groups.secondQueries ? context.tiling.keys : 0)};
    groups.keys.pipeline().wait(step);
    groups.values.pipeline().wait(step);
    b.origin = attention.nest[attention.product].origin;
    groups.awaitTurn();
    b.sync(Sync::WarpgroupFence);
    groups.score(products[0], groups.queries.tile(round), groups.keys.tile(step),
                 attention.depthAxis());
    if (groups.secondQueries)
      groups.score(products[1], groups.secondQueries->tile(round),
                   groups.values.tile(step).transposed(), attention.columnAxis());
    finishProducts(products);
    return products;
  }

  void mix(std::span<const Variables> sums, std::span<const Variables> weights, const Expr &step) {
    groups.awaitTurn();
    b.sync(Sync::WarpgroupFence);
    for (size_t i = 0; i < sums.size(); ++i) {
      b.origin = attention.nest[gradient.sums[i].sum].origin;
      groups.mix(sums[i], weights[i],
                 gradient.sums[i].takesKeys ? groups.keys.tile(step).transposed()
                                            : groups.values.tile(step));
    }
    finishProducts(sums);
    groups.keys.pipeline().release(step);
    groups.values.pipeline().release(step);
  }

  const AttentionContext &context;
  KernelBuilder &b;
  const Attention &attention;
  const Gradient &gradient;
  Warpgroups groups;
};

} // namespace

void emitWarpgroupGradient(const AttentionContext &context, const ItemOrder &order) {
  GradientEmitter(context, order).run();
}

} // namespace fusec
