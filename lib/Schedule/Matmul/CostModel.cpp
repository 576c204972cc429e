// A kernel takes as long as its busiest multiprocessor, or as memory needs for all of them. The
// rates are fitted to the times of 200 tilings on 265 shapes.
#include "CostModel.h"

#include "OperandLoader.h"
#include "TileOrder.h"

#include "fusec/Fusion/Form.h"

#include <algorithm>

namespace fusec {
namespace {

constexpr int sectorBytes = 32;

/// Of an H100, in clock cycles and for one multiprocessor.
struct Rates {
  static constexpr int instructions = 128; ///< One for each of so many threads.
  static constexpr int sharedBytes = 128;
  static constexpr int fetchedBytes = 66;
  /// TMA is slower in im2col mode, the more so for lines that do not start on a sector.
  static constexpr int windowBytes = 26, unalignedWindowBytes = 11;
  /// By `cp.async`: in long runs, and in single sectors.
  static constexpr int copiedBytes = 36, copiedSectorBytes = 20;
  static constexpr int fetchCycles = 2200; ///< From freeing a stage until it is full again.
  /// The card's power limits its clock, so moving bytes takes time even where it is hidden.
  static constexpr int cacheBytesPerLostCycle = 500, sharedBytesPerLostCycle = 600;
  static constexpr int partialBytes = 9; ///< Of a split's sums, stored and loaded again.

  static constexpr int kernelCycles = 2400;
  static constexpr int turnCycles = 50, barrierCycles = 50;
  static constexpr int clusterCycles = 200, clusterStepCycles = 14;

  // Instructions, for each element.
  static constexpr int storing = 8, storingByThreads = 6, transposing = 1, decoding = 4,
                       loading = 24;
};

int multipliesPerCycle(const MatmulTraits &traits, Engine engine, const DeviceDescription &device) {
  if (engine == Engine::Threads)
    return Rates::instructions * 3 / 4 / std::max(byteSize(traits.type) / 4, 1);
  const int peak = device.tensorMultiplies * 2 / byteSize(traits.type);
  // Where there are warpgroups, only they reach the peak.
  const bool isHeldBack = engine == Engine::Warps && (device.features & device.Warpgroups) != 0;
  return isHeldBack ? peak * 5 / 8 : peak;
}

/// Written to shared memory and read from it, in one step.
int sharedBits(const MatmulTraits &traits, const MatmulTiling &tiling) {
  const bool isWide = tiling.engine == Engine::Warpgroups;
  const int columns = tiling.decodesInRegisters ? 0 : tiling.columns * traits.products;
  const int read = tiling.rows * (isWide ? 1 : tiling.warpColumns) +
                   columns * (isWide ? tiling.rows / warpgroupRows : tiling.warpRows);
  const int written =
      tiling.loadedElements(0) + columns / tiling.columns * tiling.loadedElements(1);
  return (read * tiling.k + written) * 8 * byteSize(traits.type);
}

/// What passes through registers is at most one step ahead.
int latencyOfStep(const MatmulTraits &traits, const MatmulTiling &tiling) {
  const bool isAsync = tiling.engine == Engine::Warpgroups || tiling.halo ||
                       (traits.left.isAsync && traits.right.isAsync);
  return Rates::fetchCycles / (isAsync ? tiling.stages - 1 : 1);
}

int multiplyingCycles(const MatmulTraits &traits, const MatmulTiling &tiling,
                      const DeviceDescription &device) {
  const int slice = tiling.engine == Engine::Threads ? 1 : mmaKBytes / byteSize(traits.type);
  return tiling.rows * tiling.columns * traits.products * ((tiling.k + slice - 1) / slice * slice) /
         multipliesPerCycle(traits, tiling.engine, device);
}

/// What TMA takes for one step's windows.
int windowingCycles(const MatmulTraits &traits, const MatmulTiling &tiling) {
  auto cycles = [&](const MatmulTraits::Factor &factor, int lines) {
    return factor.windowBytes == 0 ? 0
                                   : lines * tiling.k * byteSize(traits.type) / factor.windowBytes;
  };
  return cycles(traits.left, tiling.rows / tiling.clusterColumns) +
         cycles(traits.right, tiling.columns * traits.products / tiling.clusterRows);
}

/// Where TMA is the slower, it fills the stages for the next tile during an epilogue.
int cyclesGainedInEpilogue(const MatmulTraits &traits, const MatmulTiling &tiling,
                           const DeviceDescription &device) {
  if (tiling.engine != Engine::Warpgroups)
    return 0;
  return tiling.stages *
         std::max(windowingCycles(traits, tiling) - multiplyingCycles(traits, tiling, device), 0);
}

/// A convolution's loads by `cp.async`, which hardly overlap its products.
int copyingCycles(const MatmulTraits &traits, const MatmulTiling &tiling) {
  const int size = byteSize(traits.type);
  const std::optional<HaloTiling> &halo = tiling.halo;
  const bool hasShortRuns = halo && !halo->isContiguous && halo->channels * size <= sectorBytes;
  return (tiling.loadedElements(0) + tiling.loadedElements(1)) * size /
         (hasShortRuns ? Rates::copiedSectorBytes : Rates::copiedBytes);
}

/// Of one block, for one step along K.
int stepCycles(const MatmulTraits &traits, const MatmulTiling &tiling,
               const DeviceDescription &device) {
  const int multiplying = multiplyingCycles(traits, tiling, device);
  const int waiting = latencyOfStep(traits, tiling) / tiling.blocksPerSm;
  if (tiling.engine == Engine::Warpgroups)
    return std::max({multiplying, waiting, windowingCycles(traits, tiling)});
  const int sharing = sharedBits(traits, tiling) / 8 / Rates::sharedBytes;
  if (tiling.halo)
    return std::max(std::max(multiplying, sharing) + copyingCycles(traits, tiling) +
                        Rates::barrierCycles,
                    waiting);

  const int columns = tiling.columns * traits.products;
  const int staged = tiling.decodesInRegisters ? 0 : columns;
  const int decoded = traits.right.bits < 8 * byteSize(traits.type) ? columns * tiling.k : 0;
  const int loads = tiling.k * (tiling.rows / traits.left.lanes + staged / traits.right.lanes);
  const int loading =
      (decoded * Rates::decoding + loads * Rates::loading) / Rates::instructions + sharing / 2;
  const bool convolves = traits.left.windowBytes != 0 || traits.right.windowBytes != 0;
  // The same warps load and multiply, so the two overlap only in part.
  return std::max(multiplying + std::max(loading, convolves ? copyingCycles(traits, tiling) : 0),
                  waiting);
}

int epilogueCycles(const MatmulTraits &traits, const MatmulTiling &tiling) {
  const int elements = tiling.rows * tiling.columns * traits.products;
  int instructions = Rates::storing + (tiling.isSwapped ? Rates::transposing : 0) +
                     (tiling.chunkColumns < 64 ? Rates::storing / 2 : 0);
  if (tiling.splitWaves > 0)
    instructions += 2;
  else
    instructions += traits.epilogueInstructions +
                    (traits.isOdd ? Rates::storingByThreads * (tiling.isSwapped ? 4 : 1) : 0);
  return elements * instructions / Rates::instructions;
}

MatmulTraits::Factor describe(const Matmul &matmul, const Operand &operand,
                              const std::vector<NestTensor> &tensors) {
  MatmulTraits::Factor factor{.bits = static_cast<int>(8 * operand.bytes),
                              .lanes = lanesPerLoad(matmul, operand)};
  if (operand.window && !tileOperand(matmul, operand, warpgroupRows)) {
    const Window::Axis &last = operand.window->axes.back();
    const bool isAligned =
        atHints(last.stride) * last.step * byteSize(operand.type) % sectorBytes == 0;
    factor.windowBytes = isAligned ? Rates::windowBytes : Rates::unalignedWindowBytes;
  }
  if (operand.access || operand.window) {
    const int tensor = operand.window ? operand.window->tensor : operand.access->tensor;
    factor.isAsync = factor.lanes * byteSize(operand.type) >= leastAsyncBytes;
    int64_t stored = atHints(product(tensors[tensor].shape));
    if (operand.isWindowed && operand.window) // The image may be a slice of its tensor.
      stored = std::min(stored, atHints(matmul.size(matmul.batch) * operand.window->elements()));
    const int64_t read =
        atHints(matmul.size(matmul.batch) * matmul.size(operand.rows) * matmul.size(matmul.k));
    factor.reuse =
        static_cast<int>(std::clamp<int64_t>(read / std::max<int64_t>(stored, 1), 1, 1 << 20));
  }
  return factor;
}

} // namespace

MatmulTraits::MatmulTraits(const Matmul &matmul, std::span<const Operand> operands,
                           const std::vector<NestTensor> &tensors)
    : type(operands[0].type), products(static_cast<int>(matmul.products.size())),
      panelBytes(operands[0].panelBytes), left(describe(matmul, operands[0], tensors)),
      right(describe(matmul, operands[1], tensors)),
      epilogueInstructions(matmul.epilogueInstructions()) {
  for (const Access &access : accessesOf(matmul.nest, tensors)) {
    if (access.axes != matmul.resultAxes())
      continue;
    epilogueBits += 8 * byteSize(access.type);
    isOdd |=
        access.isStore && atHints(matmul.nest.extents[access.finestAxis(access.axes)]) % 8 != 0;
  }
}

Expr estimateCycles(const MatmulSizes &sizes, const Expr &multiprocessors,
                    const MatmulTraits &traits, const MatmulTiling &tiling,
                    const DeviceDescription &device) {
  const TileOrder order(sizes, tiling, multiprocessors);
  const bool isClustered = tiling.clusterSize() > 1;
  auto stepBits = [&](int rows, int columns) -> Expr {
    if (tiling.halo)
      return (tiling.loadedElements(0) + tiling.loadedElements(1)) * 8 * byteSize(traits.type);
    return tiling.k * (min(sizes.m, rows) * traits.left.bits +
                       min(sizes.n, columns) * traits.products * traits.right.bits);
  };
  // TMA takes a cycle for a line, however short it is.
  const int fetchedBits = 8 * std::min(Rates::fetchedBytes, traits.panelBytes);
  const Expr step = max(stepCycles(traits, tiling, device),
                        floorDiv(stepBits(tiling.rows, tiling.columns), fetchedBits));
  const Expr mainLoop = order.steps * (step + (isClustered ? Rates::clusterStepCycles : 0));
  const int epilogue = epilogueCycles(traits, tiling);
  // Warpgroups that take turns, or blocks that share a multiprocessor, hide each other's epilogues.
  const Expr tiles = ceilDiv(order.items * tiling.blocksPerSm, order.slots);
  const int gained = std::min(epilogue, cyclesGainedInEpilogue(traits, tiling, device));
  Expr busiest = tiles * (mainLoop + epilogue - gained) + gained;
  if (tiling.takesTurns)
    busiest = tiles * max(mainLoop + Rates::turnCycles, epilogue * 3 / 2) + epilogue * 2 / 3;
  else if (tiling.blocksPerSm > 1 && !tiling.halo)
    busiest = max(tiles * max(mainLoop, epilogue), order.steps * latencyOfStep(traits, tiling)) +
              epilogue;

  auto shared = [&](const Expr &bits, int bytesPerCycle) {
    return floorDiv(bits, 8 * bytesPerCycle * multiprocessors);
  };
  const Expr results = sizes.batch * sizes.m * sizes.n;
  const Expr lefts =
      floorDiv(sizes.batch * sizes.m * sizes.k, traits.left.reuse) * traits.left.bits;
  const Expr rights = floorDiv(sizes.batch * sizes.n * sizes.k, traits.right.reuse) *
                      traits.products * traits.right.bits;
  const Expr memory = shared(lefts + rights + results * traits.epilogueBits, device.memoryBytes);
  const Expr fetched =
      order.items * order.steps *
      stepBits(tiling.rows * tiling.clusterRows, tiling.columns * tiling.clusterColumns);

  // Below its peak, memory still slows the multiprocessors that wait for it.
  Expr cycles =
      Rates::kernelCycles + max(busiest, floorDiv(4 * memory, 5)) + floorDiv(memory, 3) +
      shared(fetched, Rates::cacheBytesPerLostCycle) +
      shared(order.items * order.steps * (tiling.clusterSize() * sharedBits(traits, tiling)),
             Rates::sharedBytesPerLostCycle) +
      (isClustered ? Rates::clusterCycles : 0);
  // Swapped factors leave each warp with lines of the result that are only a sector long.
  if (tiling.isSwapped)
    cycles = cycles + shared(results * traits.epilogueBits, 2 * device.memoryBytes);
  const Expr sums = results * traits.products * 32;
  if (tiling.splitWaves > 0 && (!traits.readerAddsParts || tiling.mostSplits > unrolledSplits))
    cycles = cycles + Rates::kernelCycles;
  if (tiling.splitWaves > 0)
    cycles = cycles + shared(sums * order.splits, Rates::partialBytes) +
             floorDiv(results * traits.epilogueInstructions, Rates::instructions * multiprocessors);
  // A reduction gives each sum a few threads.
  if (tiling.mostSplits > unrolledSplits)
    cycles = cycles + Rates::kernelCycles / 2 + shared(sums * 32, Rates::partialBytes);
  for (const auto &[factor, bits] : {std::pair(traits.left, lefts), {traits.right, rights}})
    if (factor.copyPasses > 0)
      cycles = cycles + Rates::kernelCycles + shared(factor.copyPasses * bits, device.memoryBytes);
  return cycles;
}

} // namespace fusec
