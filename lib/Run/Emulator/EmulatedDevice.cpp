// Runs each launch at once, one cluster at a time.
#include "fusec/Run/EmulatedDevice.h"

#include "Cluster.h"
#include "Multiply.h"
#include "fusec/Run/Runner.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <numeric>

namespace fusec {
namespace {

constexpr std::align_val_t allocationAlignment{RtAlignmentBytes};
/// CUDA_ERROR_OUT_OF_MEMORY and CUDA_ERROR_LAUNCH_FAILED.
constexpr int outOfMemory = RtErrorDriver + 2, launchFailed = RtErrorDriver + 719;

std::byte *toPointer(uint64_t address) {
  return reinterpret_cast<std::byte *>(address); // NOLINT(performance-no-int-to-ptr)
}

std::span<std::byte> bytesOf(RtCall *call, RtSlot slot) {
  const uint64_t address = rtAddress(call, slot);
  const int64_t size = address == 0 ? 0 : rtValue(call, rtBuffer(call, slot)->bytes);
  return {toPointer(address), static_cast<size_t>(std::max<int64_t>(size, 0))};
}

bool isWritable(const Plan &plan, const Buffer &buffer) {
  if (buffer.kind == Buffer::Kind::Subview)
    return isWritable(plan, plan.buffers[buffer.index]);
  if (buffer.kind == Buffer::Kind::Input)
    return plan.interface.inputs[buffer.index].isUpdated;
  return buffer.kind != Buffer::Kind::Constant && buffer.kind != Buffer::Kind::DeviceOffset;
}

int copyBytes(uint64_t to, const void *from, size_t bytes) {
  std::memcpy(toPointer(to), from, bytes);
  return RtSuccess;
}

} // namespace

class EmulatedDevice::Machine {
public:
  Machine(const Module &module, const EmulatorOptions &options)
      : plans(module.plans()), kernels(module.kernels()), options(options), random(options.seed),
        compiled(kernels.size()) {}

  int open(RtModule *module, const RtImage *images, int count) const {
    if (const int status = rtChooseImage(module, images, count, plans[0]->target.sm))
      return status;
    module->multiprocessors = options.multiprocessors;
    for (size_t i = 0; i < kernels.size(); ++i)
      module->functions[i].sharedLimit =
          kernels[i]->clusterSize > options.largestCluster
              ? -1
              : std::min(kernels[i]->maxSharedBytes, options.sharedBytesPerBlock);
    return RtSuccess;
  }

  void launch(RtCall *call, const RtLaunch &launch, int64_t blocks, int64_t sharedBytes) {
    const Kernel &kernel = *kernels[launch.kernel];
    if (blocks % kernel.clusterSize != 0 || sharedBytes < 0 || sharedBytes > kernel.maxSharedBytes)
      bug("kernel {} cannot be launched with {} blocks and {} bytes of shared memory", kernel.name,
          blocks, sharedBytes);
    if (!compiled[launch.kernel])
      compiled[launch.kernel] = jit.compile(kernel);
    emulator::KernelLaunch grid{kernel, compiled[launch.kernel], static_cast<int>(sharedBytes)};
    unpackArguments(call, launch, grid);
    std::vector<int> order(blocks / kernel.clusterSize);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
    emulator::Cluster cluster(grid, random, stacks);
    for (int number : order)
      cluster.run(number * kernel.clusterSize);
  }

  std::mutex mutex; ///< A stub's launch is thread-safe.

private:
  /// Kernels see each buffer at an address of its own.
  void unpackArguments(RtCall *call, const RtLaunch &launch, emulator::KernelLaunch &grid) const {
    const RtList entries = RT_TABLES(call->words)->entries;
    const Plan &plan = *plans[call->entry - RT_ITEMS(RtEntry, call->words, entries)];
    const int32_t *source = RT_ITEMS(int32_t, call->words, launch.arguments);
    for (int index = 0; index < std::ssize(grid.kernel.params); ++index) {
      const KernelParam &param = grid.kernel.params[index];
      const auto *packed = static_cast<const char *>(call->params[index]);
      if (param.box) {
        emulator::EncodedTensorMap map{};
        std::memcpy(&map, packed, sizeof(map));
        const Buffer &buffer = plan.buffers[call->slots[map.buffer]];
        grid.tensorMaps.try_emplace(index, map, buffer.name, bytesOf(call, map.buffer),
                                    isWritable(plan, buffer));
        grid.arguments.emplace_back();
        ++source;
        continue;
      }
      const size_t size = byteSize(param.type);
      for (int i = 0; i < param.itemCount(); ++i, ++source) {
        uint64_t &bits = grid.arguments.emplace_back();
        std::memcpy(&bits, packed + i * size, size);
        if (*source >= 0)
          continue;
        const Buffer &buffer = plan.buffers[call->slots[~*source]];
        bits = grid.memory.map(buffer.name, {toPointer(bits), bytesOf(call, ~*source).size()},
                               isWritable(plan, buffer));
      }
    }
  }

  std::vector<const Plan *> plans;
  std::vector<const Kernel *> kernels;
  EmulatorOptions options;
  std::minstd_rand random;
  std::deque<emulator::Stack> stacks;
  HostJit jit;
  std::vector<HostKernel> compiled;
};

EmulatedDevice::EmulatedDevice(const Module &module, const EmulatorOptions &options)
    : machine(std::make_unique<Machine>(module, options)) {}

EmulatedDevice::~EmulatedDevice() = default;

uint64_t EmulatedDevice::allocate(size_t bytes) {
  void *memory = operator new(bytes, allocationAlignment, std::nothrow);
  if (memory)
    std::memset(memory, static_cast<int>(poisonByte), bytes);
  return reinterpret_cast<uintptr_t>(memory);
}

void EmulatedDevice::release(uint64_t address) {
  operator delete(toPointer(address), allocationAlignment);
}

const RtDevice &EmulatedDevice::functions() {
  static constexpr auto attempt = [](RtCall *call, const auto &action) -> int {
    auto &self = *static_cast<EmulatedDevice *>(call->module->context);
    const std::scoped_lock lock(self.machine->mutex);
    try {
      action(*self.machine);
      return RtSuccess;
    } catch (...) {
      self.failure = std::current_exception();
      return launchFailed;
    }
  };
  static constexpr RtDevice device{
      .open =
          [](RtModule *module, const RtImage *images, int count) {
            return static_cast<EmulatedDevice *>(module->context)
                ->machine->open(module, images, count);
          },
      .close = [](RtModule *, const uint64_t *allocations,
                  int count) { std::for_each_n(allocations, count, release); },
      .allocate = [](const RtModule *, size_t bytes, uint64_t *address) -> int {
        *address = allocate(bytes);
        return *address ? int(RtSuccess) : outOfMemory;
      },
      .release = [](const RtModule *, uint64_t address) { release(address); },
      .upload = [](const RtModule *, uint64_t to, const void *from,
                   size_t bytes) { return copyBytes(to, from, bytes); },
      .copy = [](const RtModule *, uint64_t to, uint64_t from,
                 size_t bytes) { return copyBytes(to, toPointer(from), bytes); },
      .clear = [](const RtModule *, uint64_t to, size_t bytes, void *) -> int {
        std::memset(toPointer(to), 0, bytes);
        return RtSuccess;
      },
      .wait = [](const RtModule *) -> int { return RtSuccess; },
      .download = [](const RtModule *, void *to, uint64_t from, size_t bytes,
                     void *) { return copyBytes(uintptr_t(to), toPointer(from), bytes); },
      .launch =
          [](RtCall *call, const RtLaunch *launch, int64_t blocks, int64_t sharedBytes) {
            return attempt(call,
                           [&](Machine &on) { on.launch(call, *launch, blocks, sharedBytes); });
          },
      .canMultiply = [](RtCall *, const RtMatmul *) { return 1; },
      .multiply =
          [](RtCall *call, const RtProduct *product, const RtMatmul *matmul) {
            return attempt(call, [&](Machine &) {
              emulator::multiply(*product, *matmul, std::bind_front(bytesOf, call));
            });
          },
      // The launch checks the map, since it can say what is wrong.
      .encodeTensorMap = [](RtCall *call, const RtTensorMap *map, void *to) -> int {
        const auto encoded = emulator::EncodedTensorMap::encode(call, *map);
        std::memcpy(to, &encoded, sizeof(encoded));
        return RtSuccess;
      },
  };
  return device;
}

} // namespace fusec
