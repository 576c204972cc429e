// A kernel takes as long as its busiest multiprocessor, or as memory needs for all of them. The
// rates are fitted to the times of 200 tilings on 265 shapes, and of 6 on each of 225 convolutions.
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
  /// TMA is slower for lines that straddle two of the cache's, and in im2col mode. Both are worse
  /// for lines that do not start on a sector.
  static constexpr int straddlingBytes = 48, unalignedBytes = 32;
  static constexpr int windowBytes = 26, unalignedWindowBytes = 11;
  static constexpr int lineCycles = 2; ///< What TMA takes for a line, however short it is.
  /// By `cp.async`, which takes at least a cycle for each run of contiguous bytes.
  static constexpr int copiedBytes = 56;
  static constexpr int fetchCycles = 2200; ///< From freeing a stage until it is full again.
  /// The card's power limits its clock, so moving bytes takes time even where it is hidden.
  static constexpr int cacheBytesPerLostCycle = 500, sharedBytesPerLostCycle = 600;
  /// With nearly all multiprocessors idle, memory takes longer by its time divided by this.
  static constexpr int idleDivisor = 10;
  static constexpr int partialBytes = 9; ///< Of a split's sums, stored and loaded again.

  static constexpr int kernelCycles = 2400;
  static constexpr int turnCycles = 50, barrierCycles = 160;
  static constexpr int clusterCycles = 200, clusterStepCycles = 14;

  // Instructions, for each element.
  static constexpr int storing = 8, storingByThreads = 6, transposing = 1, decoding = 4,
                       loading = 24, gathering = 16;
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

/// What TMA takes to issue one step's copies. The blocks of a cluster each issue a part.
int tmaCycles(const MatmulTraits &traits, const MatmulTiling &tiling) {
  auto isStraddling = [](const MatmulTraits::Factor &factor) {
    return !factor.isWindow && factor.tmaBytes < Rates::fetchedBytes;
  };
  // Tiles of whole cache lines wait only for their bytes, which the caller counts.
  const bool countsTiles =
      traits.panelBytes < stepBytes || isStraddling(traits.left) || isStraddling(traits.right);
  auto cycles = [&](const MatmulTraits::Factor &factor, int lines) {
    const int rate = std::min(factor.tmaBytes, traits.panelBytes / Rates::lineCycles);
    return factor.isWindow || countsTiles ? lines * tiling.k * byteSize(traits.type) / rate : 0;
  };
  return cycles(traits.left, tiling.rows / tiling.clusterColumns) +
         cycles(traits.right, tiling.columns * traits.products / tiling.clusterRows);
}

/// A convolution's loads by `cp.async`, which hardly overlap its products.
int copyingCycles(const MatmulTraits &traits, const MatmulTiling &tiling) {
  const int size = byteSize(traits.type);
  const std::optional<HaloTiling> &halo = tiling.halo;
  auto cycles = [&](size_t operand, int rate) {
    if (halo)
      rate = std::min(Rates::copiedBytes, halo->isContiguous ? stepBytes : halo->channels * size);
    return tiling.loadedElements(operand) * size / rate;
  };
  return cycles(0, traits.left.copiedBytes) + cycles(1, traits.right.copiedBytes);
}

/// Of the instructions with which threads load a step's factors.
int loadingCycles(const MatmulTraits &traits, const MatmulTiling &tiling, bool convolves) {
  auto instructions = [&](const MatmulTraits::Factor &factor, int lines) {
    // A window's single elements share much of their address arithmetic.
    return tiling.k * (lines / factor.lanes) *
           (convolves && !factor.isAsync ? Rates::gathering : Rates::loading);
  };
  const int columns = tiling.columns * traits.products;
  const int decoded = traits.right.bits < 8 * byteSize(traits.type) ? columns * tiling.k : 0;
  return (instructions(traits.left, tiling.rows) +
          instructions(traits.right, tiling.decodesInRegisters ? 0 : columns) +
          decoded * Rates::decoding) /
         Rates::instructions;
}

/// Of one block, for one step along K, if TMA keeps up.
int stepCycles(const MatmulTraits &traits, const MatmulTiling &tiling,
               const DeviceDescription &device) {
  const int multiplying = multiplyingCycles(traits, tiling, device);
  const int waiting = latencyOfStep(traits, tiling) / tiling.blocksPerSm;
  if (tiling.engine == Engine::Warpgroups)
    return std::max(multiplying, waiting);
  const int sharing = sharedBits(traits, tiling) / 8 / Rates::sharedBytes;
  if (tiling.halo)
    return std::max(std::max(multiplying, sharing) + copyingCycles(traits, tiling) +
                        Rates::barrierCycles,
                    waiting);

  const bool convolves = traits.left.isWindow || traits.right.isWindow;
  const int loading = loadingCycles(traits, tiling, convolves);
  // The same warps load and multiply, so the two overlap only in part.
  return std::max(multiplying + (convolves ? std::max(loading, copyingCycles(traits, tiling))
                                           : loading + sharing / 2),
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

int tmaBytesOfTile(const Matmul &matmul, const Operand &operand) {
  const AxisRun &lines = operand.isKMajor ? operand.rows : matmul.k;
  if (!operand.access || lines.empty())
    return Rates::fetchedBytes;
  const int64_t stride = atHints(operand.access->strides[lines.back()]) * byteSize(operand.type);
  if (stride % sectorBytes != 0)
    return Rates::unalignedBytes;
  return stride % operand.panelBytes != 0 ? Rates::straddlingBytes : Rates::fetchedBytes;
}

MatmulTraits::Factor describe(const Matmul &matmul, const Operand &operand,
                              const std::vector<NestTensor> &tensors) {
  const int size = byteSize(operand.type);
  MatmulTraits::Factor factor{.bits = static_cast<int>(8 * operand.bytes),
                              .lanes = lanesPerLoad(matmul, operand),
                              .tmaBytes = tmaBytesOfTile(matmul, operand),
                              .copiedBytes = Rates::copiedBytes};
  if (operand.window && !tileOperand(matmul, operand, warpgroupRows)) {
    const Window::Axis &last = operand.window->axes.back();
    const bool isAligned = atHints(last.stride) * last.step * size % sectorBytes == 0;
    factor.isWindow = true;
    factor.tmaBytes = isAligned ? Rates::windowBytes : Rates::unalignedWindowBytes;
    if (operand.window->channelStride == 1 && factor.lanes * size == mostVectorBytes)
      factor.copiedBytes = static_cast<int>(std::clamp<int64_t>(
          atHints(operand.window->channels) * size, mostVectorBytes, Rates::copiedBytes));
  }
  if (operand.access || operand.window) {
    const int tensor = operand.window ? operand.window->tensor : operand.access->tensor;
    factor.isAsync = factor.lanes * size >= leastAsyncBytes;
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
  const Expr fedStep =
      max(stepCycles(traits, tiling, device),
          floorDiv(stepBits(tiling.rows, tiling.columns), 8 * Rates::fetchedBytes));
  const Expr step =
      max(fedStep, tiling.engine == Engine::Warpgroups ? tmaCycles(traits, tiling) : 0);
  const Expr mainLoop = order.steps * (step + (isClustered ? Rates::clusterStepCycles : 0));
  const int epilogue = epilogueCycles(traits, tiling);
  // Warpgroups that take turns, or blocks that share a multiprocessor, hide each other's epilogues.
  const Expr tiles = ceilDiv(order.items * tiling.blocksPerSm, order.slots);
  // Where TMA is the slower, it fills the stages for the next tile during an epilogue.
  const Expr gained = min(min(order.steps, tiling.stages) * (step - fedStep), epilogue);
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
  // A multiprocessor without a tile in some round keeps no loads in flight.
  if (const Expr places = max(tiles, 1) * order.slots; order.isPersistent)
    cycles = cycles + floorDiv(memory * (places - order.items), Rates::idleDivisor * places);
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
