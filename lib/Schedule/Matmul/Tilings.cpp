// Lists every tiling that is legal. The cost model picks among them.
#include "Tilings.h"

#include "../Emit/Pipeline.h"
#include "../ForcedTiling.h"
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

} // namespace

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
  // A thread has 128 registers for sums on tensor cores, and needs more for factors without them.
  const int mostSums =
      !areVectorized ? 32 : 128 / (engine == Engine::Threads ? std::max(size / 2, 2) : 1);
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
    const bool isAsync = target.hasAsyncCopy() && !tiling.decodesInRegisters;
    const int stage = stageBytes(tiling, operands);
    tiling.stages = std::min(target.portableSharedBytes() / stage, isAsync ? 4 : 2);
    tiling.stages = static_cast<int>(std::min<int64_t>(
        tiling.stages, std::max<int64_t>(ceilDiv(matmul.size(matmul.k), tiling.k).range().max, 2)));
    // Beside its sums, a thread holds about as many factors, and some addresses.
    const int registers = (engine == Engine::Threads ? 2 : 1) * sums + std::min(sums, 80) +
                          (tiling.decodesInRegisters ? 64 : 48);
    tiling.blocksPerSm =
        std::clamp(std::min(target.sharedBytesPerBlock() / (tiling.stages * stage + 1024),
                            (64 << 10) / tiling.threads() / registers),
                   1, 6);
    if (tiling.stages >= 2)
      addSplits(tilings, tiling, matmul);
  }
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
  if (tiling.decodesInRegisters)
    text += " decoding";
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
