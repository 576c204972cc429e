// Registers and shared memory limit a tile of keys. Within those, a model of the time decides.
#include "AttentionTiling.h"

#include "../Emit/Pipeline.h"
#include "Kernels.h"

#include "fusec/Fusion/Form.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace fusec {
namespace {

constexpr int mostStages = 4, widestProduct = 256;

/// The ops between a product and its softmax that differ from key to key.
std::vector<const NestOp *> opsOnScores(const Attention &attention) {
  const Nest &nest = attention.nest;
  std::vector<bool> isNeeded(nest.ops.size());
  for (Value root : {attention.score, attention.bias, attention.shown})
    if (root && (root == attention.score || !attention.isPlain))
      isNeeded[root.node] = true;
  std::vector<const NestOp *> ops;
  for (size_t number = nest.ops.size(); number-- > 0;) {
    const NestOp &op = nest.ops[number];
    if (!isNeeded[number] || op.combinedAxes() != 0 || !has(op.axes, attention.keyAxis))
      continue;
    ops.push_back(&op);
    for (int input : inputsOf(op))
      isNeeded[input] = true;
  }
  return ops;
}

int resultColumns(const Attention &attention) {
  int columns = 0;
  for (int axis : attention.resultAxes())
    columns += attention.paddedSize(axis);
  return columns;
}

/// The heads along which the scores are summed.
std::vector<int> scoredAxes(const Attention &attention) {
  if (attention.hasSecondProduct())
    return {attention.depthAxis(), attention.columnAxis()};
  return {attention.depthAxis()};
}

/// Of one thread: scores, weights, results, what is loaded for the scores, and all else.
int registersNeeded(const Attention &attention, int keys) {
  const std::vector<const NestOp *> ops = opsOnScores(attention);
  int bytes = attention.hasSecondProduct() ? 4 + 4 : 4 + 2;
  for (const NestOp *op : ops)
    bytes += op->as<nest::Load>() ? std::max(byteSize(op->types[0]), 2) : 0;
  const bool drawsRandom = std::ranges::any_of(
      attention.nest.ops, [](const NestOp &op) { return op.as<nest::Random>(); });
  const int others =
      (ops.empty() && !attention.isPlain && !attention.gradient ? 28 : 32) + (drawsRandom ? 32 : 0);
  return keys / 2 * bytes / 4 + resultColumns(attention) / 2 + others;
}

int stageBytes(const Attention &attention, const AttentionTiling &tiling) {
  return tiling.keys * (lineBytes(attention, tiling.engine, attention.depthAxis()) +
                        lineBytes(attention, tiling.engine, attention.columnAxis()));
}

/// At the hints. The tensor cores and the softmax overlap only in part.
double estimateCycles(const Attention &attention, const AttentionTiling &tiling,
                      const DeviceDescription &device) {
  constexpr double exponentialsPerCycle = 16, instructionsPerCycle = 100, softmaxInstructions = 5;
  constexpr double stepCycles = 500, itemCycles = 600;
  const double scores = tiling.rows * tiling.keys;
  double instructions = softmaxInstructions;
  for (const NestOp *op : opsOnScores(attention))
    instructions += instructionCount(*op);
  // With few keys, reading the queries from shared memory takes longer than multiplying them.
  const double scoring = tiling.rows * std::max(tiling.keys, tiling.keys / 2 + warpgroupRows);
  const int columns = resultColumns(attention);
  int depth = 0;
  for (int axis : scoredAxes(attention))
    depth += attention.paddedSize(axis);
  const double multiplying = (scoring * depth + scores * columns) / device.tensorMultiplies;
  const double softmax =
      scores * std::max(1 / exponentialsPerCycle, instructions / instructionsPerCycle);
  const double unhidden = 0.8 * warpgroupRows / tiling.rows;
  const double step = std::max(multiplying, softmax) + unhidden * std::min(multiplying, softmax) +
                      stepCycles + tiling.rows * columns / instructionsPerCycle;

  auto count = [](const Expr &size) { return static_cast<double>(atHints(size)); };
  const double items = count(attention.size(attention.batch) *
                             ceilDiv(attention.size(attention.queries), tiling.rows));
  const double steps = count(ceilDiv(attention.keys(), tiling.keys));
  auto cyclesOf = [&](double taken) { return (taken + 0.5) * step + itemCycles; };
  if (!attention.boundsVaryWithQueries())
    return std::ceil(items / device.multiprocessors) * cyclesOf(steps);
  // As under a causal mask, where the last of an item's tiles is half empty.
  const double diagonal = tiling.rows / count(max(attention.size(attention.queries), 1));
  const double mean = count(attention.keys()) * (1 + diagonal) / 2 / tiling.keys +
                      (tiling.rows % tiling.keys == 0 ? 0 : 0.5);
  return std::max(items / device.multiprocessors * cyclesOf(std::min(mean, steps)),
                  cyclesOf(steps));
}

} // namespace

std::string toString(const AttentionTiling &tiling) {
  std::string text =
      fmt::format("attention {} {}x{}", tiling.engine == Engine::Warps ? "mma" : "wgmma",
                  tiling.rows, tiling.keys);
  if (tiling.fitsAnySize)
    return text + ", any size";
  text += fmt::format(" stages={}", tiling.stages);
  if (tiling.splitWaves > 0)
    text += fmt::format(" split={}", tiling.splitWaves);
  return text;
}

int lineBytes(const Attention &attention, Engine engine, int axis) {
  const int bytes = attention.paddedSize(axis) * byteSize(attention.type);
  return engine == Engine::Warps ? bytes : (bytes + stepBytes - 1) / stepBytes * stepBytes;
}

MatmulTiling resultTiling(const Attention &attention, const AttentionTiling &tiling, int axis) {
  const int columns = attention.paddedSize(axis);
  return {.engine = tiling.engine,
          .rows = tiling.rows,
          .columns = columns,
          .warpRows = tiling.multiplyingWarps(),
          .warpColumns = 1,
          .fitsAnySize = tiling.fitsAnySize,
          .chunkColumns = std::min<int>(64, static_cast<int>(std::bit_floor(unsigned(columns))))};
}

std::vector<AttentionTiling> warpgroupTilings(const Attention &attention, const Target &target,
                                              bool savesRegisters) {
  std::vector<std::pair<double, AttentionTiling>> ranked;
  for (int groups = 1; groups <= 3; ++groups) {
    const int registers = consumerRegisters(groups) - (savesRegisters ? 40 : 0);
    for (int keys = 32; keys <= widestProduct && registersNeeded(attention, keys) <= registers;
         keys += 16) {
      AttentionTiling tiling{Engine::Warpgroups, groups * warpgroupRows, keys};
      const int stage = stageBytes(attention, tiling);
      int queries = 0;
      for (int axis : scoredAxes(attention))
        queries += tiling.rows * lineBytes(attention, tiling.engine, axis);
      int room = target.sharedBytesPerBlock() - 4 * Pipeline::sharedBytes(mostStages) - queries;
      for (int axis : attention.resultAxes())
        room -=
            tiling.multiplyingWarps() * resultTiling(attention, tiling, axis).stagingBufferBytes();
      if (room < 2 * stage)
        break;
      tiling.queryStages = room - queries >= (attention.gradient ? 3 : 2) * stage ? 2 : 1;
      room -= (tiling.queryStages - 1) * queries;
      tiling.stages = std::min(room / stage, mostStages);
      ranked.emplace_back(estimateCycles(attention, tiling, target.device()), tiling);
    }
  }
  std::ranges::stable_sort(ranked, {}, &std::pair<double, AttentionTiling>::first);
  std::vector<AttentionTiling> tilings;
  for (const auto &[cycles, tiling] : ranked)
    tilings.push_back(tiling);
  return tilings;
}

std::vector<AttentionTiling> warpTilings(const Attention &attention, int rows, bool splitsKeys,
                                         const Target &target) {
  const int head = std::max(attention.paddedSize(attention.depthAxis()),
                            attention.paddedSize(attention.columnAxis()));
  const bool isAlone = rows == stripRows;
  int held = 0; // The queries' registers.
  for (int axis : scoredAxes(attention))
    held += attention.paddedSize(axis) / 4;
  constexpr int mostRegisters = 224;
  int usual = head > 128 ? (isAlone ? 16 : 32) : (isAlone && head > 64 ? 32 : 64);
  while (attention.gradient && usual > 16 &&
         registersNeeded(attention, usual) + held > mostRegisters)
    usual /= 2;
  // Sequences of different lengths even out only over several waves.
  const bool mayBeUneven = attention.needsLoads(attention.endKey) &&
                           (attention.nest[attention.endKey].axes & toSet(attention.batch)) != 0;
  std::vector<AttentionTiling> tilings;
  for (int keys : {usual, std::max(usual / 2, 16)}) {
    for (int stages : {2, 3}) {
      for (int waves : {mayBeUneven ? 2 : 1, mayBeUneven ? 1 : 2, 4}) {
        AttentionTiling tiling{Engine::Warps, rows, keys, stages};
        tiling.splitWaves = splitsKeys ? waves : 0;
        // The driver keeps this much of each block's shared memory.
        constexpr int reservedBytes = 1024, registersPerSm = 65536;
        const int registers = registersNeeded(attention, keys) + held + 32;
        tiling.blocksPerSm =
            std::max(std::min(target.sharedBytesPerBlock() /
                                  (stages * stageBytes(attention, tiling) + reservedBytes),
                              registersPerSm / (tiling.threads() * registers)),
                     1);
        tilings.push_back(tiling);
      }
    }
  }
  return tilings;
}

AttentionTiling tilingForAnySize() { return {.keys = 16, .fitsAnySize = true}; }

} // namespace fusec
