// Lists every tiling that is legal. The cost model picks among them.
#include "Tilings.h"

#include "../Emit/Pipeline.h"
#include "../ForcedTiling.h"
#include "HaloLoader.h"
#include "Kernels.h"
#include "OperandFetcher.h"
#include "OperandLoader.h"

#include <algorithm>
#include <bit>

namespace fusec {
namespace {

constexpr int widestProduct = 256, mostStages = 12;
/// What is left of a consumer's registers beside its addresses and counters.
constexpr int valueRegisters = 220, mostSumRegisters = 192;

/// Roughly what the epilogue holds beside the sums: a chunk's results, and two chunks' loads.
int epilogueRegisters(const Matmul &matmul, int chunkColumns) {
  return chunkColumns / 2 * (matmul.epilogueBytes() + 1) / 4;
}

/// Gives the stages as much shared memory as they can take, and the epilogue the rest.
void shareMemory(MatmulTiling &tiling, std::span<const Operand> operands, const Target &target,
                 int most = mostStages) {
  const int room = target.sharedBytesPerBlock() - Pipeline::sharedBytes(mostStages);
  const int stage = stageBytes(tiling, operands);
  tiling.stagingBuffers = 1;
  const int buffer = tiling.stagingBytes();
  tiling.stages = std::min((room - buffer) / stage, most);
  // A second buffer lets one chunk be stored while the next is computed.
  constexpr int enoughStages = 4;
  if (tiling.stages > enoughStages && room - tiling.stages * stage < 2 * buffer)
    --tiling.stages;
  tiling.stagingBuffers = std::min(
      (room - tiling.stages * stage) / buffer,
      tiling.stripsPerWarp() * (tiling.columns + tiling.chunkColumns - 1) / tiling.chunkColumns);
}

void addSplits(std::vector<MatmulTiling> &tilings, MatmulTiling tiling, const Matmul &matmul) {
  tilings.push_back(tiling);
  if (!matmul.reductions.empty())
    return;
  constexpr int deepestSplit = 512;
  for (auto [waves, most] : {std::pair(1, unrolledSplits),
                             {2, unrolledSplits},
                             {3, unrolledSplits},
                             {1, deepestSplit}}) {
    tiling.splitWaves = waves;
    tiling.mostSplits = most;
    tilings.push_back(tiling);
  }
}

/// A step's loads are emitted whether or not K has elements for them.
int shortenedStep(const Matmul &matmul, int step, int size) {
  while (step * size > mmaKBytes && always(le(matmul.size(matmul.k), step / 2)))
    step /= 2;
  return step;
}

/// A thread has 128 registers for sums on tensor cores, and needs more for factors without them.
int mostWarpSums(Engine engine, int size) {
  return 128 / (engine == Engine::Threads ? std::max(size / 2, 2) : 1);
}

/// Drops the stages that have no room or no step, and finds the blocks that share a multiprocessor.
bool fitWarpTiling(MatmulTiling &tiling, const Matmul &matmul, std::span<const Operand> operands,
                   const Target &target) {
  const int stage = stageBytes(tiling, operands);
  const int64_t steps = ceilDiv(matmul.size(matmul.k), tiling.k).range().max;
  tiling.stages = static_cast<int>(std::min<int64_t>(
      {tiling.stages, target.portableSharedBytes() / stage, std::max<int64_t>(steps, 2)}));
  const int sums = tiling.rows * tiling.columns *
                   static_cast<int>(std::bit_ceil(operands.size() - 1)) / tiling.threads();
  // Beside its sums, a thread holds about as many factors, and some addresses.
  const int registers = (tiling.engine == Engine::Threads ? 2 : 1) * sums + std::min(sums, 80) +
                        (tiling.decodesInRegisters || tiling.halo ? 64 : 48);
  tiling.blocksPerSm =
      std::clamp(std::min(target.sharedBytesPerBlock() / (tiling.stages * stage + 1024),
                          (64 << 10) / tiling.threads() / std::min(registers, 256)),
                 1, 6);
  return tiling.stages >= 2;
}

} // namespace

int stageBytes(const MatmulTiling &tiling, std::span<const Operand> operands) {
  if (tiling.halo)
    return haloStageBytes(tiling, operands[0].type);
  const int rights = tiling.decodesInRegisters ? 0 : static_cast<int>(operands.size()) - 1;
  const int bytes = (tiling.rows + rights * tiling.columns) * tiling.k * byteSize(operands[0].type);
  const int grain = tiling.engine == Engine::Warpgroups ? swizzleAlignment : 1;
  return (bytes + grain - 1) / grain * grain;
}

std::vector<MatmulTiling> warpgroupTilings(const Matmul &matmul, std::span<const Operand> operands,
                                           const Target &target, bool savesRegisters) {
  const int room = savesRegisters ? valueRegisters / 2 : valueRegisters;
  std::map<std::tuple<size_t, int, int>, bool> known;
  auto loads = [&](size_t operand, int rows, int parts) {
    const auto [entry, isNew] = known.emplace(std::tuple(operand, rows, parts), false);
    if (isNew)
      entry->second = canFetch(matmul, operands[operand], rows, parts);
    return entry->second;
  };
  const int products = static_cast<int>(matmul.products.size());
  const int step = warpgroupStep(matmul, operands);
  std::vector<MatmulTiling> tilings;
  for (auto [rows, takesTurns] : {std::pair(128, false), {256, false}, {64, true}, {128, true}}) {
    for (int columns = 16; columns * products <= widestProduct; columns += 16) {
      MatmulTiling tiling{.rows = rows, .columns = columns, .k = step, .takesTurns = takesTurns};
      const int stripSums = columns * products / 2, sums = tiling.stripsPerWarp() * stripSums;
      if (sums + epilogueRegisters(matmul, tiling.chunkColumns) > room ||
          columns < tiling.chunkColumns)
        tiling.chunkColumns /= 2;
      if (sums + epilogueRegisters(matmul, tiling.chunkColumns) > room ||
          sums + (promotesSums(operands) ? stripSums : 0) > mostSumRegisters ||
          (takesTurns && promotesSums(operands)))
        continue;
      shareMemory(tiling, operands, target);
      if (tiling.stages < 2)
        continue;
      for (auto [down, across] : {std::pair(1, 1), {2, 1}, {1, 2}}) {
        tiling.clusterRows = down;
        tiling.clusterColumns = across;
        if (loads(0, rows, across) && loads(1, columns, down) && loads(products, columns, down))
          addSplits(tilings, tiling, matmul);
      }
    }
  }
  return tilings;
}

std::vector<MatmulTiling> warpTilings(const Matmul &matmul, std::span<const Operand> operands,
                                      Engine engine, const Target &target) {
  const int size = byteSize(operands[0].type),
            products = static_cast<int>(std::bit_ceil(operands.size() - 1));
  const std::span<const Operand> rights = operands.subspan(1);
  const bool areVectorized = std::ranges::all_of(
      operands, [&](const Operand &operand) { return hasWholeVectors(matmul, operand); });
  const bool mayDecode = engine == Engine::Warps && size == 2 && operands[0].isKMajor &&
                         std::ranges::all_of(rights, [](const Operand &operand) {
                           return operand.isDecoded() && operand.isKMajor;
                         });
  const int mostSums = areVectorized ? mostWarpSums(engine, size) : 32;
  std::vector<MatmulTiling> tilings;
  for (auto [rows, columns] : {std::pair(16, 64),
                               {16, 128},
                               {32, 64},
                               {32, 128},
                               {64, 64},
                               {64, 128},
                               {128, 16},
                               {128, 32},
                               {128, 64},
                               {128, 128}}) {
    MatmulTiling tiling{.engine = engine, .rows = rows, .columns = columns / products};
    tiling.decodesInRegisters = mayDecode && rows <= 64;
    tiling.k = tiling.decodesInRegisters ? 4 * lanesPerLoad(matmul, rights[0])
                                         : shortenedStep(matmul, stepBytes / size, size);
    tiling.warpRows = rows <= 32 || tiling.decodesInRegisters ? 1 : (columns <= 32 ? 4 : 2);
    tiling.warpColumns = 4 / tiling.warpRows;
    tiling.chunkColumns = columns < 32 ? 16 : 32;
    const int sums = rows * columns / tiling.threads();
    if (sums > mostSums || tiling.columnsPerWarp() % 16 != 0)
      continue;
    tiling.stages = target.hasAsyncCopy() && !tiling.decodesInRegisters ? 4 : 2;
    if (fitWarpTiling(tiling, matmul, operands, target))
      addSplits(tilings, tiling, matmul);
  }
  return tilings;
}

std::vector<MatmulTiling> haloTilings(const Matmul &matmul, std::span<const Operand> operands,
                                      Engine engine, const Target &target) {
  constexpr int warps = 4, mostPieces = 16;
  const Halo halo = findHalo(matmul, operands).value();
  const int size = byteSize(operands[0].type), lanes = lanesOf(operands[0].type);
  std::vector<MatmulTiling> tilings;
  auto add = [&](int pixels, int features, int channels) {
    const bool isLeft = halo.operand == 0;
    MatmulTiling tiling{.engine = engine,
                        .rows = isLeft ? pixels : features,
                        .columns = isLeft ? features : pixels,
                        .k = channels == halo.channels ? halo.line : halo.taps * channels,
                        .warpRows = isLeft ? warps : 1,
                        .warpColumns = isLeft ? 1 : warps,
                        .halo = HaloTiling{halo.operand, halo.loadedPixels(pixels), channels,
                                           halo.stride == channels}};
    tiling.chunkColumns = std::min(tiling.columnsPerWarp(), 32);
    if (pixels * features / tiling.threads() > mostWarpSums(engine, size) ||
        tiling.loadedElements(halo.operand) > mostPieces * tiling.threads() * lanes)
      return;
    // Fewer stages leave room for more blocks.
    for (int stages = 2; stages <= 3; ++stages)
      if (tiling.stages = stages;
          fitWarpTiling(tiling, matmul, operands, target) && tiling.stages == stages)
        addSplits(tilings, tiling, matmul);
  };
  const bool hasWholeTaps = halo.line == halo.taps * halo.channels && halo.usedLine == halo.line;
  // The CUDA cores take whole vectors of K.
  if (!target.hasAsyncCopy() || (engine == Engine::Threads && halo.usedLine != halo.line))
    return {};
  for (int channels = lanes; channels * size <= 2 * stepBytes; channels += lanes)
    if (hasWholeTaps ? halo.channels % channels == 0 : channels == halo.channels)
      for (int pixels : {64, 128, 256})
        for (int features : {16, 32, 48, 64})
          add(pixels, features, channels);
  return tilings;
}

MatmulTiling tilingForAnySize(std::span<const Operand> operands, Engine engine) {
  // Its threads load single elements, so a short step keeps its code small.
  return {.engine = engine,
          .rows = 64,
          .columns = operands.size() > 2 ? 32 : 64,
          .k = (engine == Engine::Threads ? std::max(32, 16 * byteSize(operands[0].type)) : 64) /
               byteSize(operands[0].type),
          .stages = 2,
          .fitsAnySize = true,
          .chunkColumns = 32};
}

std::string toString(const MatmulTiling &tiling) {
  constexpr std::array engines{"wgmma", "mma", "fma"};
  std::string text = fmt::format("{} {}x{}", engines[static_cast<int>(tiling.engine)], tiling.rows,
                                 tiling.columns);
  if (tiling.fitsAnySize)
    return text + ", any size";
  if (tiling.isSwapped)
    text += " swapped";
  if (tiling.takesTurns)
    text += " turns";
  if (tiling.interleavesBatch)
    text += " interleaved";
  if (tiling.decodesInRegisters)
    text += " decoding";
  if (tiling.halo)
    text += fmt::format(" halo {}x{}", tiling.stages, tiling.halo->channels);
  if (tiling.clusterSize() > 1)
    text += fmt::format(" cluster={}x{}", tiling.clusterRows, tiling.clusterColumns);
  if (tiling.splitWaves > 0)
    text += fmt::format(" split={}{}", tiling.splitWaves,
                        tiling.mostSplits > unrolledSplits ? " deep" : "");
  return text;
}

std::vector<MatmulTiling> forcedTilings(std::vector<MatmulTiling> tilings,
                                        const std::string &wanted,
                                        std::span<const Operand> operands, const Target &target) {
  for (const std::string &word : wordsOf(wanted)) {
    const bool setsStages = word.starts_with("stages=");
    if (setsStages || word.starts_with("chunk=")) {
      const int number = std::atoi(word.substr(word.find('=') + 1).c_str());
      for (MatmulTiling &tiling : tilings) {
        (setsStages ? tiling.stages : tiling.chunkColumns) = number;
        if (tiling.engine == Engine::Warpgroups)
          shareMemory(tiling, operands, target, setsStages ? number : mostStages);
      }
      continue;
    }
    keepTilings(tilings, word);
  }
  return tilings;
}

} // namespace fusec
