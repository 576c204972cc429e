// One thread of the first warpgroup keeps a ring of stages full by TMA, running ahead into the
// block's next tiles. The other two warpgroups multiply the stages, and do the epilogues.
#include "Kernels.h"

#include "../Emit/Pipeline.h"
#include "Epilogue.h"
#include "FactorSums.h"
#include "OperandFetcher.h"
#include "Tilings.h"

#include <algorithm>

namespace fusec {
namespace {

using Sync = instr::Sync::Kind;

constexpr int producerRegisters = 40, consumerRegisters = 232;

class WarpgroupEmitter {
public:
  WarpgroupEmitter(const MatmulContext &context, const TileOrder &order)
      : context(context), b(context.b), matmul(context.matmul), operands(context.operands),
        tiling(context.tiling), order(order), bytesPerStage(stageBytes(tiling, operands)),
        ring(b.allocateShared(tiling.stages * bytesPerStage)),
        staging(b.allocateShared(tiling.stagingBytes())),
        pipeline(b, tiling.stages,
                 (tiling.takesTurns ? warpsPerGroup : tiling.multiplyingWarps()) + summingWarps(),
                 tiling.clusterSize(), maySendNothing()) {
    const Expr block =
        b.variable(b.special(instr::Special::Kind::Block), order.clusters() * tiling.clusterSize());
    rank = mod(block, tiling.clusterSize());
    cluster = floorDiv(block, tiling.clusterSize());
    clusters = max(order.clusters(), 1);
    rounds = b.hold(ceilDiv(order.items - cluster, clusters), mostRounds() + 1);
    const Expr down = mod(rank, tiling.clusterRows), across = floorDiv(rank, tiling.clusterRows);
    fetchers.emplace_back(
        context, operands[0], tiling.rows,
        OperandFetcher::Sharers{tiling.clusterColumns, across, down, tiling.clusterRows});
    for (const Operand &right : std::span(operands).subspan(1))
      fetchers.emplace_back(
          context, right, tiling.columns,
          OperandFetcher::Sharers{tiling.clusterRows, down, across * tiling.clusterRows, 1});
  }

  void run() {
    b.beforePriorKernels([&] { setUp(); });
    const Expr warp = b.uniformWarp();
    b.when(b.mask(lt(warp, warpsPerGroup)), [&] {
      b.emit(instr::SetRegisters{producerRegisters, false});
      b.when(b.mask(eq(warp, 0)), [&] { b.when(b.elect(), [&] { produce(); }); });
      if (context.factorSums)
        b.when(b.mask(gt(warp, 0) && le(warp, summingWarps())),
               [&] { sumFactor(b.hold(warp - 1, summingWarps())); });
      b.emit(instr::Exit{});
    });
    b.emit(instr::SetRegisters{consumerRegisters, true});
    consume(b.hold(warp - warpsPerGroup, tiling.multiplyingWarps()));
  }

private:
  /// In an idle step, or where its part of a shared tile lies past the last row.
  bool maySendNothing() const {
    const bool sharesLeft = tiling.clusterColumns > 1;
    return order.splits != 1 || context.usedSteps(0) ||
           !always(eq(mod(matmul.size(sharesLeft ? matmul.m : matmul.n),
                          tiling.rowsOf(sharesLeft ? 0 : 1)),
                      0));
  }
  int summingWarps() const { return context.factorSums ? tiling.rows / warpgroupRows : 0; }
  Expr mostRounds() const { return ceilDiv(order.items, clusters); }

  TilePlace placeAt(const Expr &round) {
    return order.place(b, b.hold(round * clusters + cluster, order.items), rank);
  }
  Expr stepAt(const Expr &round, const Expr &step) {
    return b.hold(round * order.steps + step, mostRounds() * order.steps);
  }
  /// The last part of K may be shorter, and so may a window. The first steps then pass empty, so
  /// that all tiles take the same room in the ring.
  Expr idleSteps(const TilePlace &place) {
    if (const std::optional<Expr> used = context.usedSteps(place.batch))
      return b.hold(min(max((place.split + 1) * order.steps - *used, 0), order.steps),
                    order.steps + 1);
    const Expr idle = max((place.split + 1) * order.steps - order.allSteps, 0);
    return order.splits == 1 || idle == 0 ? 0 : b.hold(idle, order.steps);
  }
  /// Calls `body` with the number in the ring, and the first K, of each step that is not idle.
  void
  forEachStep(const TilePlace &place, const Expr &round,
              const std::function<void(const Expr &step, const Expr &k, const Expr &count)> &body) {
    const Expr idle = idleSteps(place);
    b.loop(order.steps - idle, [&](const Expr &counter) {
      const Expr count = b.hold(counter, order.steps);
      body(stepAt(round, idle + count),
           b.hold(place.split * order.steps + count, order.allSteps) * tiling.k, count);
    });
  }
  void forEachIdleStep(const TilePlace &place, const Expr &round,
                       const std::function<void(const Expr &step)> &body) {
    if (const Expr idle = idleSteps(place); idle != 0)
      b.loop(idle, [&](const Expr &count) { body(stepAt(round, count)); });
  }
  void skipIdleSteps(const TilePlace &place, const Expr &round) {
    forEachIdleStep(place, round, [&](const Expr &step) {
      pipeline.wait(step);
      b.sync(Sync::Warp);
      pipeline.release(step);
    });
  }

  OperandTile tileOf(size_t operand, const Expr &step) {
    const Expr stage = b.hold(pipeline.stage(step), tiling.stages);
    return context.tileIn(ring + stage * bytesPerStage, operand);
  }

  void setUp() {
    b.when(b.mask(eq(b.thread(), 0)), [&] {
      std::ranges::for_each(fetchers, &OperandFetcher::prefetchMaps);
      pipeline.initialize();
    });
    if (tiling.clusterSize() == 1)
      return b.sync(Sync::Block);
    b.sync(Sync::ClusterStarted);
    b.sync(Sync::ClusterWait);
  }

  void produce() {
    b.loop(rounds, [&](const Expr &counter) {
      const Expr round = b.hold(counter, mostRounds());
      const TilePlace place = placeAt(round);
      Expr bytes = 0;
      for (OperandFetcher &fetcher : fetchers) {
        fetcher.moveTo(place.batch, &fetcher == fetchers.data() ? place.row : place.column);
        bytes = bytes + fetcher.bytes();
      }
      bytes = b.hold(bytes, bytesPerStage + 1);
      forEachIdleStep(place, round, [&](const Expr &step) { pipeline.acquire(step, 0); });
      forEachStep(place, round, [&](const Expr &step, const Expr &k, const Expr &) {
        const Reg full = pipeline.acquire(step, bytes);
        for (size_t i = 0; i < operands.size(); ++i)
          fetchers[i].fetch(tileOf(i, step), k, full);
      });
    });
    pipeline.drain(rounds * order.steps);
  }

  void sumFactor(const Expr &panel) {
    b.loop(rounds, [&](const Expr &counter) {
      const Expr round = b.hold(counter, mostRounds());
      const TilePlace place = placeAt(round);
      FactorSummer summer(context, order, place, panel);
      skipIdleSteps(place, round);
      forEachStep(place, round, [&](const Expr &step, const Expr &k, const Expr &) {
        pipeline.wait(step);
        summer.add(tileOf(0, step), floorDiv(k, tiling.k));
        b.sync(Sync::Warp);
        pipeline.release(step);
      });
      summer.store();
    });
  }

  std::vector<int> newSums() {
    return b.newVariables(matmul.products.size() * tiling.columns / 2,
                          b.constant({matmul.nest.type(matmul.products[0]), 0}));
  }

  /// `warp` counts the consumers' warps.
  void consume(const Expr &warp) {
    const Expr group = floorDiv(warp, warpsPerGroup);
    Epilogue epilogue(context,
                      staging + warp * (tiling.stagingBuffers * tiling.stagingBufferBytes()));
    if (!tiling.takesTurns)
      groupRow = group * (tiling.rows / consumerWarpgroups);
    const Expr own = tiling.takesTurns
                         ? b.hold(ceilDiv(rounds - group, consumerWarpgroups), mostRounds() + 1)
                         : rounds;
    b.loop(own, [&](const Expr &counter) {
      const Expr round =
          b.hold(tiling.takesTurns ? counter * consumerWarpgroups + group : counter, mostRounds());
      const TilePlace place = placeAt(round);
      WarpTile tile{.batch = place.batch, .split = place.split, .column = place.column};
      for (int strip = 0; strip < tiling.stripsPerWarp(); ++strip) {
        tile.strips.push_back(place.row + groupRow + strip * warpgroupRows +
                              mod(warp, warpsPerGroup) * stripRows);
        tile.sums.push_back(newSums());
      }
      if (promotesSums(operands)) {
        multiplyAndPromote(tile, place, round);
        return epilogue.run(tile, [] {});
      }
      passTurn(gt(round, 0), group, true);
      multiply(tile, place, round);
      passTurn(lt(round + 1, rounds), 1 - group, false);
      epilogue.run(tile, [&] {
        awaitProducts(0, tile.sums);
        pipeline.release(stepAt(round, order.steps - 1), lt(idleSteps(place), order.steps));
      });
    });
    epilogue.finish();
  }

  /// Each warpgroup has a barrier, at which it waits for the other to issue its last products.
  void passTurn(const Expr &condition, const Expr &group, bool waits) {
    if (tiling.takesTurns)
      b.when(b.mask(condition), [&] {
        b.emit(instr::NamedBarrier{b.i32(1 + group), consumerWarpgroups * warpgroupSize, waits});
      });
  }

  void awaitProducts(int pending, std::span<const std::vector<int>> sums) {
    instr::WarpgroupWait wait{pending};
    for (const std::vector<int> &strip : sums)
      wait.sums.insert(wait.sums.end(), strip.begin(), strip.end());
    b.emit(std::move(wait));
  }

  void issue(const std::vector<int> &sums, const Expr &step, int strip, int k, bool accumulates) {
    b.origin = matmul.nest[matmul.products[0]].origin;
    b.emit(instr::WarpgroupMultiply{
        sums, tileOf(0, step).matrix(b, groupRow + strip * warpgroupRows, k),
        tileOf(1, step).matrix(b, 0, k), accumulates ? Reg() : b.integer(DType::Bool, 0)});
  }

  int kPerProduct() const { return mmaKBytes / byteSize(operands[0].type); }

  /// One step's products run while the next are issued. The last step's are left running.
  void multiply(const WarpTile &tile, const TilePlace &place, const Expr &round) {
    skipIdleSteps(place, round);
    forEachStep(place, round, [&](const Expr &step, const Expr &, const Expr &count) {
      pipeline.wait(step);
      b.sync(Sync::WarpgroupFence);
      for (int k = 0; k < tiling.k; k += kPerProduct())
        for (int strip = 0; strip < std::ssize(tile.sums); ++strip)
          issue(tile.sums[strip], step, strip, k, true);
      b.sync(Sync::CommitProducts);
      awaitProducts(1, {});
      pipeline.release(step + tiling.stages - 1, gt(count, 0));
    });
  }

  /// While one warpgroup adds a step's sums to its totals, the tensor cores work for the other.
  void multiplyAndPromote(const WarpTile &tile, const TilePlace &place, const Expr &round) {
    const std::vector<int> sums = newSums();
    std::vector<int> scales;
    for (const Operand &operand : operands)
      if (operand.scale)
        scales.push_back(operand.scale.node);
    skipIdleSteps(place, round);
    forEachStep(place, round, [&](const Expr &step, const Expr &k, const Expr &) {
      std::vector<std::unique_ptr<Points>> strips;
      for (const Expr &row : tile.strips) {
        strips.push_back(stripPoints(context, {matmul.m, row, stripRows},
                                     {matmul.n, tile.column, tiling.columns},
                                     {{matmul.batch, tile.batch}, {matmul.k, k}}));
        strips.back()->load(scales);
      }
      pipeline.wait(step);
      for (int strip = 0; strip < std::ssize(strips); ++strip) {
        b.sync(Sync::WarpgroupFence);
        for (int first = 0; first < tiling.k; first += kPerProduct())
          issue(sums, step, strip, first, first > 0);
        b.sync(Sync::CommitProducts);
        awaitProducts(0, {&sums, 1});
        if (strip + 1 == std::ssize(strips))
          pipeline.release(step);
        promote(*strips[strip], sums, tile.sums[strip]);
      }
    });
  }

  void promote(Points &points, const std::vector<int> &sums, const std::vector<int> &totals) {
    for (size_t product = 0; product < matmul.products.size(); ++product) {
      for (size_t column = 0; column < points.inners.size(); ++column) {
        for (size_t row = 0; row < points.outers.size(); ++row) {
          Reg scale;
          for (Value value : {operands[0].scale, operands[1 + product].scale}) {
            if (!value)
              continue;
            const Reg factor = points.values.at(value, points.outers[row] + points.inners[column]);
            scale = scale ? b.apply(ScalarOp::Mul, {scale, factor}) : factor;
          }
          const size_t i = product * tiling.columns / 2 + sumIndex(row, column);
          const Reg sum = b.read(sums[i]), total = b.read(totals[i]);
          b.write(totals[i], scale ? b.apply(ScalarOp::Fma, {sum, scale, total})
                                   : b.apply(ScalarOp::Add, {sum, total}));
        }
      }
    }
  }

  const MatmulContext &context;
  KernelBuilder &b;
  const Matmul &matmul;
  const std::vector<Operand> &operands;
  const MatmulTiling &tiling;
  const TileOrder &order;
  const int bytesPerStage;
  const Expr ring, staging;
  Pipeline pipeline;
  std::vector<OperandFetcher> fetchers;
  Expr rank, cluster, clusters;
  Expr rounds;   ///< The items that this cluster takes.
  Expr groupRow; ///< This warpgroup's first row in a tile.
};

} // namespace

void emitWarpgroupKernel(const MatmulContext &context, const TileOrder &order) {
  WarpgroupEmitter(context, order).run();
}

} // namespace fusec
