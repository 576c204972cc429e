// Tiles go down a band of rows before they go across, so that a wave's factors stay in L2.
#include "TileOrder.h"

#include "fusec/Fusion/Form.h"

#include <algorithm>

namespace fusec {
namespace {

/// About the side of a square that one wave of large tiles covers.
constexpr int bandRows = 2048;
/// With fewer, filling the pipeline and storing the part would take longer than its products.
constexpr int leastStepsPerSplit = 4;
/// What stays in L2 while a larger tensor streams through it.
constexpr int64_t residentBytes = 8 << 20;

} // namespace

bool shouldInterleaveBatch(const Matmul &matmul, const std::vector<NestTensor> &tensors) {
  const bool isTall = atHints(matmul.size(matmul.m)) >= atHints(matmul.size(matmul.n));
  const AxisSet batch = toSet(matmul.batch), longSide = toSet(isTall ? matmul.m : matmul.n);
  // Every wave then reads the smaller factors of the whole batch.
  const Expr smallFactors =
      matmul.size(matmul.batch) * matmul.size(isTall ? matmul.n : matmul.m) * matmul.size(matmul.k);
  return atHints(smallFactors) * byteSize(matmul.type) <= residentBytes &&
         std::ranges::any_of(accessesOf(matmul.nest, tensors), [&](const Access &access) {
           return (access.axes & longSide) != 0 && has(batch, access.finestAxis(batch | longSide));
         });
}

TileOrder::TileOrder(const MatmulSizes &sizes, const MatmulTiling &tiling,
                     const Expr &multiprocessors)
    : tiling(tiling), isPersistent(tiling.engine == Engine::Warpgroups), batches(sizes.batch),
      rowTiles(ceilDiv(sizes.m, tiling.rows * tiling.clusterRows)),
      columnTiles(ceilDiv(sizes.n, tiling.columns * tiling.clusterColumns)),
      slots(max(floorDiv(multiprocessors * tiling.blocksPerSm, tiling.clusterSize()), 1)),
      splits(1), allSteps(ceilDiv(sizes.k, tiling.k)), steps(allSteps) {
  const Expr tiles = batches * rowTiles * columnTiles;
  if (tiling.splitWaves > 0) {
    splits = max(min(floorDiv(tiling.splitWaves * slots, max(tiles, 1)),
                     min(floorDiv(steps, leastStepsPerSplit), tiling.mostSplits)),
                 1);
    steps = ceilDiv(allSteps, splits);
    splits = max(min(ceilDiv(allSteps, max(steps, 1)), tiling.mostSplits), 1);
  }
  items = tiles * splits;
}

TilePlace TileOrder::place(KernelBuilder &b, const Expr &item, const Expr &rank) const {
  auto held = [&](const Expr &value, const Expr &extent) {
    return extent == 1 ? Expr(0) : b.hold(value, extent);
  };
  const Expr tiles = batches * rowTiles * columnTiles;
  const int band = std::max(bandRows / (tiling.rows * tiling.clusterRows), 1);
  Expr tile = splits == 1 ? held(item, tiles) : held(mod(item, tiles), tiles);
  // The batch counts as more rows, since its neighbours may share the right factor too.
  Expr lines = batches * rowTiles;
  std::optional<Expr> batch;
  if (tiling.interleavesBatch) {
    const Expr inMatrix = held(floorDiv(tile, batches), rowTiles * columnTiles);
    // Phases differ in length, so each round gives a persistent cluster another.
    const Expr round = isPersistent ? floorDiv(inMatrix * batches, slots) : 0;
    batch = mod(tile + round, batches);
    tile = inMatrix;
    lines = rowTiles;
  }
  const Expr firstLine = held(floorDiv(tile, band * columnTiles), ceilDiv(lines, band)) * band;
  const Expr inBand = held(mod(tile, band * columnTiles), band * columnTiles);
  Expr height = min(lines - firstLine, band);
  if (height.hasIndices())
    height = held(height - 1, band) + 1;
  const Expr line = held(firstLine + mod(inBand, height), lines);

  const Expr rowTile = held(lines == rowTiles ? line : mod(line, rowTiles), rowTiles);
  const Expr columnTile = held(floorDiv(inBand, height), columnTiles) * tiling.clusterColumns +
                          floorDiv(rank, tiling.clusterRows);
  return {.batch = held(batch.value_or(floorDiv(line, rowTiles)), batches),
          .row = (rowTile * tiling.clusterRows + mod(rank, tiling.clusterRows)) * tiling.rows,
          .column = columnTile * tiling.columns,
          .columnTile = columnTile,
          .split = held(floorDiv(item, tiles), splits)};
}

} // namespace fusec
