// Runs a plan's launches on the CPU, one cluster at a time.
#include "Cluster.h"
#include "Multiply.h"
#include "fusec/Run/Runner.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace fusec {
namespace {

constexpr std::align_val_t allocationAlignment{256};

std::byte *toPointer(uint64_t address) {
  return reinterpret_cast<std::byte *>(address); // NOLINT(performance-no-int-to-ptr)
}

class Emulator final : public Runner {
public:
  Emulator(const Plan &plan, const EmulatorOptions &options)
      : Runner(plan), options(options), random(options.seed), compiled(plan.kernels.size()) {}

private:
  struct Release {
    void operator()(void *memory) const { operator delete(memory, allocationAlignment); }
  };

  int multiprocessors() const override { return options.multiprocessors; }
  bool canRun(int) const override { return true; }
  bool canMultiply(const ResolvedProduct &) const override { return true; }

  uint64_t allocate(size_t size) override {
    void *memory = operator new(size, allocationAlignment, std::nothrow);
    if (!memory)
      fail({}, "cannot allocate {} bytes for the emulator", size);
    allocations.emplace_back(memory);
    std::memset(memory, static_cast<int>(poisonByte), size);
    return reinterpret_cast<uintptr_t>(memory);
  }

  void releaseMemory() override { allocations.clear(); }

  void upload(uint64_t address, std::span<const std::byte> bytes) override {
    std::memcpy(toPointer(address), bytes.data(), bytes.size());
  }

  void download(std::span<std::byte> bytes, uint64_t address) override {
    std::memcpy(bytes.data(), toPointer(address), bytes.size());
  }

  bool isWritable(const Buffer &buffer) const {
    if (buffer.kind == Buffer::Kind::Input)
      return plan.interface.inputs[buffer.index].isUpdated;
    return buffer.kind != Buffer::Kind::Constant && buffer.kind != Buffer::Kind::DeviceOffset;
  }

  void execute(const Staged &staged, std::span<const ResolvedStep> steps) override {
    emulator::GlobalMemory memory;
    std::vector<uint64_t> addresses;
    std::vector<std::span<std::byte>> buffers;
    for (size_t i = 0; i < plan.buffers.size(); ++i) {
      const std::span bytes(toPointer(staged.buffers[i].address), staged.buffers[i].size);
      buffers.push_back(bytes);
      addresses.push_back(memory.map(plan.buffers[i].name, bytes, isWritable(plan.buffers[i])));
    }
    for (const auto &step : steps) {
      if (const auto *product = std::get_if<ResolvedProduct>(&step)) {
        emulator::multiply(*product, buffers);
        continue;
      }
      const auto &resolved = std::get<ResolvedLaunch>(step);
      const Launch &launch = *resolved.launch;
      std::vector<uint64_t> arguments = resolved.arguments;
      for (size_t i = 0; i < arguments.size(); ++i)
        if (const auto *buffer = std::get_if<BufferRef>(&launch.arguments[i]))
          arguments[i] = addresses[buffer->index];
      runGrid({plan.kernels[launch.kernel], code(launch.kernel), std::move(arguments),
               resolved.sharedBytes, memory},
              resolved.blocks);
    }
  }

  HostKernel code(int kernel) {
    if (!compiled[kernel])
      compiled[kernel] = jit.compile(plan.kernels[kernel]);
    return compiled[kernel];
  }

  void runGrid(const emulator::KernelLaunch &launch, int64_t blocks) {
    std::vector<int> order(blocks / launch.kernel.clusterSize);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
    emulator::Cluster cluster(launch, random, stacks);
    for (int number : order)
      cluster.run(number * launch.kernel.clusterSize);
  }

  EmulatorOptions options;
  std::minstd_rand random;
  std::deque<emulator::Stack> stacks;
  HostJit jit;
  std::vector<HostKernel> compiled;
  std::vector<std::unique_ptr<void, Release>> allocations;
};

} // namespace

std::unique_ptr<Runner> makeEmulator(const Plan &plan, const EmulatorOptions &options) {
  return std::make_unique<Emulator>(plan, options);
}

} // namespace fusec
