// A block takes one tile. All its threads fill a stage some steps ahead, and then each warp
// multiplies its share of the oldest stage.
#include "Kernels.h"

#include "CodePrefetcher.h"
#include "Epilogue.h"
#include "HaloLoader.h"
#include "OperandLoader.h"
#include "Tilings.h"
#include "WarpProducts.h"

#include <algorithm>
#include <deque>

namespace fusec {
namespace {

using Sync = instr::Sync::Kind;

class WarpEmitter {
public:
  WarpEmitter(const MatmulContext &context, const TileOrder &order)
      : context(context), b(context.b), matmul(context.matmul), operands(context.operands),
        tiling(context.tiling), order(order), bytesPerStage(stageBytes(tiling, operands)),
        ring(b.allocateShared(std::max(tiling.stages * bytesPerStage, tiling.stagingBytes()))),
        warp(floorDiv(b.thread(), warpSize)),
        row(floorDiv(warp, tiling.warpColumns) * (tiling.rows / tiling.warpRows)),
        column(mod(warp, tiling.warpColumns) * tiling.columnsPerWarp()),
        place(order.place(b, b.variable(b.special(instr::Special::Kind::Block), order.items), 0)) {}

  void run() {
    WarpTile tile{.batch = place.batch, .split = place.split, .column = place.column + column};
    const Reg zero = b.constant({matmul.nest.type(matmul.products[0]), 0});
    for (int strip = 0; strip < tiling.stripsPerWarp(); ++strip) {
      tile.strips.push_back(place.row + row + strip * stripRows);
      tile.sums.push_back(
          b.newVariables(matmul.products.size() * tiling.columnsPerWarp() / 2, zero));
    }
    if (tiling.halo)
      halo.emplace(context, place);
    WarpProducts products(context, row, column, tile.sums);
    if (order.allSteps.isConstant() && order.allSteps != 0 &&
        always(le(order.allSteps, tiling.stages)) && order.splits == 1 &&
        !tiling.decodesInRegisters)
      multiplyAtOnce(products);
    else
      multiplyInSteps(products, tile);
    // The stages become the epilogue's buffers.
    Epilogue(context, ring + warp * (tiling.stagingBuffers * tiling.stagingBufferBytes()))
        .run(tile, [&] { awaitStage(0); });
  }

private:
  /// For a K that the ring holds whole. Its steps are constants, and so are a window's taps.
  void multiplyAtOnce(WarpProducts &products) {
    for (int64_t step = 0; step < order.allSteps.constantTerm(); ++step)
      fill(step, startLoads(step));
    awaitStage(0);
    if (tiling.engine == Engine::Warps)
      products.loadFirstFragments(tilesOf(0));
    b.loop(order.allSteps, [&](const Expr &step) {
      if (tiling.engine == Engine::Warps)
        products.onTensorCores(tilesOf(step), tilesOf(min(step + 1, order.allSteps - 1)), [] {});
      else
        products.onCudaCores(tilesOf(step));
    });
  }

  void multiplyInSteps(WarpProducts &products, const WarpTile &tile) {
    b.loop(tiling.stages, [&](const Expr &step) { fill(step, startLoads(step)); });
    if (tiling.decodesInRegisters)
      codes.emplace(context, place.batch, tile.column, absolute(0));
    awaitStage(tiling.stages - 1);
    if (tiling.engine == Engine::Warps && !codes)
      products.loadFirstFragments(tilesOf(0));
    Expr steps = min(order.allSteps - place.split * order.steps, order.steps);
    if (const std::optional<Expr> used = context.usedSteps(place.batch))
      steps = min(steps, max(*used - place.split * order.steps, 0));
    products.beginRuns();
    b.loop(steps.hasIndices() ? b.hold(steps, order.steps + 1) : steps,
           [&](const Expr &step) { takeStep(products, b.hold(step, order.steps)); });
    products.endRuns();
  }

  /// Counted from the start of K, not of this block's part.
  Expr absolute(const Expr &step) const { return place.split * order.steps + step; }

  Expr stageOf(const Expr &step) const {
    return ring + b.hold(mod(step, tiling.stages), tiling.stages) * bytesPerStage;
  }

  std::vector<FactorTile> tilesOf(const Expr &step) const {
    if (halo)
      return halo->tilesIn(stageOf(step));
    std::vector<FactorTile> tiles;
    for (size_t i = 0; i < operands.size(); ++i)
      tiles.push_back(FactorTile::of(b, context.tileIn(stageOf(step), i)));
    return tiles;
  }

  void awaitStage(int pending) {
    if (b.target.hasAsyncCopy())
      b.emit(instr::Sync{Sync::CopyGroups, pending});
    b.sync(Sync::Block);
  }

  /// Past the end of K the loads are masked off.
  std::deque<OperandLoader> startLoads(const Expr &step) {
    std::deque<OperandLoader> loaders;
    for (size_t i = 0; !halo && i < (tiling.decodesInRegisters ? 1 : operands.size()); ++i)
      loaders.emplace_back(
          context, operands[i], context.tileIn(stageOf(step), i),
          Segment{operands[i].rows, i == 0 ? place.row : place.column, tiling.rowsOf(i)},
          Segment{matmul.k, absolute(step) * tiling.k, tiling.k}, place.batch);
    return loaders;
  }

  void fill(const Expr &step, std::deque<OperandLoader> loaders) {
    if (halo)
      halo->copy(stageOf(step), absolute(step));
    std::ranges::for_each(loaders, &OperandLoader::finish);
    if (b.target.hasAsyncCopy())
      b.sync(Sync::CommitCopies);
  }

  /// One barrier tells both that this stage can be refilled and that the next has landed. The last
  /// products follow it, and so overlap the copies' address arithmetic.
  void takeStep(WarpProducts &products, const Expr &step) {
    const std::unique_ptr<Points> decoded = codes ? codes->take(absolute(step)) : nullptr;
    std::deque<OperandLoader> loaders = startLoads(step + tiling.stages);
    auto refill = [&] {
      awaitStage(tiling.stages - 2);
      fill(step + tiling.stages, std::move(loaders));
    };
    if (tiling.engine == Engine::Warps && !codes)
      return products.onTensorCores(tilesOf(step), tilesOf(step + 1), refill);
    if (codes)
      products.withDecodedRights(tilesOf(step)[0], *decoded);
    else
      products.onCudaCores(tilesOf(step));
    refill();
    products.endRunAfter(step);
    if (codes)
      codes->advance();
  }

  const MatmulContext &context;
  KernelBuilder &b;
  const Matmul &matmul;
  const std::vector<Operand> &operands;
  const MatmulTiling &tiling;
  const TileOrder &order;
  const int bytesPerStage;
  const Expr ring;
  const Expr warp;
  const Expr row, column; ///< The warp's first, in the tile.
  const TilePlace place;
  std::optional<CodePrefetcher> codes;
  std::optional<HaloLoader> halo;
};

} // namespace

void emitWarpKernel(const MatmulContext &context, const TileOrder &order) {
  WarpEmitter(context, order).run();
}

} // namespace fusec
