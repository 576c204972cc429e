// A warpgroup issues one step's scores and the last step's product with the values together, and
// does its softmax while the others' products run.
#include "Kernels.h"

#include "OnlineSoftmax.h"
#include "Warpgroups.h"

namespace fusec {
namespace {

using Sync = instr::Sync::Kind;

class WarpgroupEmitter {
public:
  WarpgroupEmitter(const AttentionContext &context, const ItemOrder &order)
      : context(context), b(context.b), attention(context.attention), groups(context, order) {}

  void run() {
    groups.forEachItem([&](const AttentionItem &item, const Expr &round) {
      groups.forEachRange(item, [&](const AttentionItem &, const KeyRange &range, const Expr &base,
                                    const Expr &) { takeItem(item, range, round, base); });
    });
    groups.finish();
  }

private:
  void takeItem(const AttentionItem &item, const KeyRange &range, const Expr &round,
                const Expr &base) {
    OnlineSoftmax softmax(context, range, item, item.row + groups.warp * stripRows);
    const std::vector<int> scores = context.newSums(context.tiling.keys);
    sums = context.newSums(attention.paddedSize(attention.columnAxis()));
    weights = groups.newWeights();
    auto takeStep = [&](const Expr &step, bool mixes) {
      softmax.startStep(step);
      groups.keys.pipeline().wait(base + step);
      groups.awaitTurn();
      score(scores, round, base + step);
      if (mixes)
        mix(base + step - 1);
      groups.passTurn();
      b.emit(instr::WarpgroupWait{mixes ? 1 : 0, scores});
      groups.keys.pipeline().release(base + step);
      groups.queries.pipeline().release(round, eq(step + 1, range.steps));
      softmax.weigh(scores);
      if (mixes) {
        finishMixing(base + step - 1, scores);
        softmax.rescale(sums);
      }
      Tuple narrow;
      for (int weight : scores)
        narrow.push_back(b.convert(b.read(weight), attention.type));
      groups.pack(weights, narrow);
    };
    groups.queries.pipeline().wait(round);
    takeStep(0, false);
    groups.forEachStep(range, 1, [&](const Expr &step) { takeStep(step, true); });
    const Expr last = base + range.steps - 1;
    mix(last);
    groups.epilogues[0].run(softmax.finish(sums), [&] { finishMixing(last, {}); });
  }

  void score(const std::vector<int> &scores, const Expr &round, const Expr &step) {
    b.origin = attention.nest[attention.product].origin;
    b.sync(Sync::WarpgroupFence);
    groups.score(scores, groups.queries.tile(round), groups.keys.tile(step), attention.depthAxis());
    b.sync(Sync::CommitProducts);
  }

  void mix(const Expr &step) {
    b.origin = attention.nest[attention.weighted].origin;
    groups.values.pipeline().wait(step);
    b.sync(Sync::WarpgroupFence);
    groups.mix(sums, weights, groups.values.tile(step));
    b.sync(Sync::CommitProducts);
  }

  /// The work on the variables `before` overlaps the product.
  void finishMixing(const Expr &step, std::vector<int> before) {
    // ptxas moves a wait for products to the start of its basic block, so this starts a new one.
    // With several warpgroups, the others keep the tensor cores busy anyway.
    if (groups.count == 1)
      groups.values.pipeline().wait(step);
    before.insert(before.end(), sums.begin(), sums.end());
    b.emit(instr::WarpgroupWait{0, std::move(before)});
    groups.values.pipeline().release(step);
  }

  const AttentionContext &context;
  KernelBuilder &b;
  const Attention &attention;
  Warpgroups groups;
  std::vector<int> weights, sums; ///< Variables.
};

} // namespace

void emitWarpgroupKernel(const AttentionContext &context, const ItemOrder &order) {
  WarpgroupEmitter(context, order).run();
}

} // namespace fusec
