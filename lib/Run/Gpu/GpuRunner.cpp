// Runs and times a plan on the first GPU.
#include "CublasLt.h"
#include "CudaDriver.h"
#include "fusec/Run/Runner.h"

#include <algorithm>
#include <cstring>
#include <deque>

namespace fusec {
namespace {

using cuda::DeviceAttribute;
using cuda::LaunchAttribute;
using cuda::Owned;

constexpr int maxPortableClusterSize = 8;

/// Timed runs rotate through copies of the tensors that together are far larger than an L2 cache.
constexpr size_t rotatedBytes = 600'000'000;
constexpr size_t fewestCopies = 2, mostCopies = 40;
constexpr int samples = 9, replaysPerSample = 5;

cuda::LaunchConfig configure(const Kernel &kernel, int64_t blocks, int sharedBytes) {
  return {.grid = {static_cast<unsigned>(blocks), 1, 1},
          .block = {static_cast<unsigned>(kernel.threads), 1, 1},
          .sharedBytes = static_cast<unsigned>(sharedBytes)};
}

/// The driver takes a pointer to each parameter. This packs the elements of arrays in place.
std::vector<void *> pointToParams(const Kernel &kernel, std::vector<uint64_t> &arguments) {
  std::vector<void *> pointers;
  uint64_t *first = arguments.data();
  for (const KernelParam &param : kernel.params) {
    const size_t size = byteSize(param.type);
    for (int i = 1; i < param.arrayLength; ++i)
      std::memmove(reinterpret_cast<std::byte *>(first) + i * size, first + i, size);
    pointers.push_back(first);
    first += std::max(param.arrayLength, 1);
  }
  return pointers;
}

struct DeviceMemory {
  DeviceMemory(const cuda::Driver &driver, size_t size) : address(driver.free), size(size) {
    address.create(driver.allocate, size);
  }

  Owned<uint64_t> address;
  size_t size;
};

class CudaRunner final : public GpuRunner {
public:
  CudaRunner(const Plan &plan, const std::string &image) : GpuRunner(plan) {
    // As in CUDA's runtime, the context lasts until the process ends: making one takes far longer
    // than most runs.
    cuda::Context context = nullptr;
    driver.retainContext(&context, driver.device);
    driver.setContext(context);
    stream.create(driver.createStream, 0U);
    if (!plan.kernels.empty())
      module.create(driver.loadModule, image.c_str());
    for (const Kernel &kernel : plan.kernels)
      functions.push_back(load(kernel));
    if (plan.callsLibrary())
      library.emplace();
  }

  double time(const Invocation &invocation, const ForcedVariants &forced) override {
    if (plan.interface.synchronizes)
      fail({}, "a graph with a while_loop cannot be timed, since it cannot be captured");
    const std::vector<Staged> copies = stageCopies(invocation, forced);
    // Also loads the kernels, and reports their failures, before the capture.
    execute(copies.front(), copies.front().resolved.launches);
    if (copies.front().resolved.launches.empty())
      return 0;

    driver.beginCapture(stream.get(), cuda::CaptureMode::ThreadLocal);
    for (const Staged &copy : copies)
      enqueue(copy.resolved.launches);
    Owned graph(driver.destroyGraph);
    graph.create([&](cuda::Graph *captured) { driver.endCapture(stream.get(), captured); });
    Owned executable(driver.destroyGraphExec);
    executable.create(driver.instantiate, graph.get(), 0ULL);

    std::array<double, samples> seconds{};
    for (double &sample : seconds)
      sample = timeReplays(executable.get()) / static_cast<double>(copies.size());
    std::ranges::sort(seconds);
    return seconds[samples / 2];
  }

private:
  /// Null if the device cannot run the kernel.
  cuda::Function load(const Kernel &kernel) const {
    if (kernel.maxSharedBytes > driver.attribute(DeviceAttribute::MaxSharedBytesPerBlock))
      return nullptr;
    cuda::Function function = nullptr;
    driver.getFunction(&function, module.get(), kernel.name.c_str());
    driver.setAttribute(function, cuda::FunctionAttribute::MaxDynamicSharedBytes,
                        kernel.maxSharedBytes);
    return kernel.clusterSize == 1 || clusterFits(kernel, function) ? function : nullptr;
  }

  bool clusterFits(const Kernel &kernel, cuda::Function function) const {
    if (kernel.clusterSize > maxPortableClusterSize &&
        !driver.setAttribute.attempt(function, cuda::FunctionAttribute::NonPortableClusterSize, 1))
      return false;
    const LaunchAttribute dimensions{LaunchAttribute::Id::ClusterDimensions,
                                     {static_cast<unsigned>(kernel.clusterSize), 1, 1}};
    cuda::LaunchConfig config = configure(kernel, kernel.clusterSize, kernel.maxSharedBytes);
    config.attributes = &dimensions;
    config.attributeCount = 1;
    int clusters = 0;
    return driver.countClusters.attempt(&clusters, function, &config) && clusters > 0;
  }

  int multiprocessors() const override {
    return driver.attribute(DeviceAttribute::Multiprocessors);
  }

  bool canRun(int kernel) const override { return functions[kernel] != nullptr; }

  bool canMultiply(const ResolvedProduct &product) const override {
    return library->hasAlgorithm(product);
  }

  /// The driver is slow to map memory, and the runs of one invocation ask for the same sizes.
  uint64_t allocate(size_t size) override {
    while (allocationsInUse < allocations.size() && allocations[allocationsInUse].size != size)
      allocations.pop_back();
    if (allocationsInUse == allocations.size())
      allocations.emplace_back(driver, size);
    const uint64_t address = allocations[allocationsInUse++].address.get();
    driver.fill(address, static_cast<unsigned char>(poisonByte), size);
    return address;
  }

  void releaseMemory() override { allocationsInUse = 0; }

  void upload(uint64_t address, std::span<const std::byte> bytes) override {
    driver.upload(address, bytes.data(), bytes.size());
  }

  void download(std::span<std::byte> bytes, uint64_t address) override {
    driver.download(bytes.data(), address, bytes.size());
  }

  void execute(const Staged &, std::span<const ResolvedStep> steps) override {
    driver.synchronize();
    enqueue(steps);
    driver.synchronize();
  }

  void enqueue(std::span<const ResolvedStep> steps) const {
    const LaunchAttribute early{LaunchAttribute::Id::ProgrammaticStreamSerialization, {1}};
    for (const auto &step : steps) {
      if (const auto *product = std::get_if<ResolvedProduct>(&step)) {
        library->enqueue(*product, stream.get());
        continue;
      }
      const auto &resolved = std::get<ResolvedLaunch>(step);
      const Kernel &kernel = plan.kernels[resolved.launch->kernel];
      if (!canRun(resolved.launch->kernel))
        fail({}, "this GPU cannot run the kernel {}", kernel.name);
      cuda::LaunchConfig config = configure(kernel, resolved.blocks, resolved.sharedBytes);
      config.stream = stream.get();
      config.attributes = kernel.launchesEarly ? &early : nullptr;
      config.attributeCount = kernel.launchesEarly ? 1 : 0;
      std::vector<uint64_t> arguments = resolved.arguments;
      driver.launch(&config, functions[resolved.launch->kernel],
                    pointToParams(kernel, arguments).data(), nullptr);
    }
  }

  std::vector<Staged> stageCopies(const Invocation &invocation, const ForcedVariants &forced) {
    releaseMemory();
    std::vector<Staged> copies{stage(invocation, forced)};
    size_t bytes = 0;
    for (const auto *tensors : {&copies[0].inputs, &copies[0].outputs})
      for (const Allocation &tensor : *tensors)
        bytes += tensor.size;
    while (copies.size() < fewestCopies ||
           (copies.size() < mostCopies && copies.size() * bytes < rotatedBytes))
      copies.push_back(stage(invocation, forced));
    return copies;
  }

  /// Seconds for one replay.
  double timeReplays(cuda::GraphExec graph) const {
    Owned start(driver.destroyEvent), stop(driver.destroyEvent);
    start.create(driver.createEvent, 0U);
    stop.create(driver.createEvent, 0U);
    // An untimed replay keeps the device busy while the others are enqueued.
    driver.launchGraph(graph, stream.get());
    driver.recordEvent(start.get(), stream.get());
    for (int i = 0; i < replaysPerSample; ++i)
      driver.launchGraph(graph, stream.get());
    driver.recordEvent(stop.get(), stream.get());
    driver.synchronize();
    float milliseconds = 0;
    driver.elapsedMilliseconds(&milliseconds, start.get(), stop.get());
    return milliseconds / 1e3 / replaysPerSample;
  }

  cuda::Driver driver;
  Owned<cuda::Stream> stream{driver.destroyStream};
  Owned<cuda::Module> module{driver.unloadModule};
  std::vector<cuda::Function> functions;
  std::optional<cuda::CublasLt> library;
  std::deque<DeviceMemory> allocations;
  size_t allocationsInUse = 0;
};

} // namespace

std::optional<GpuInfo> findGpu() {
  std::optional<cuda::Driver> driver;
  try {
    driver.emplace();
  } catch (const Error &) {
    return std::nullopt;
  }
  std::array<char, 256> name{};
  driver->getName(name.data(), name.size(), driver->device);
  // The memory moves data on both edges of its clock.
  const double transfersPerSecond = 2e3 * driver->attribute(DeviceAttribute::MemoryKilohertz);
  return GpuInfo{.name = name.data(),
                 .sm = 10 * driver->attribute(DeviceAttribute::MajorVersion) +
                       driver->attribute(DeviceAttribute::MinorVersion),
                 .multiprocessors = driver->attribute(DeviceAttribute::Multiprocessors),
                 .bytesPerSecond =
                     transfersPerSecond * driver->attribute(DeviceAttribute::MemoryBusBits) / 8};
}

std::unique_ptr<GpuRunner> makeGpuRunner(const Plan &plan, const std::string &image) {
  return std::make_unique<CudaRunner>(plan, image);
}

} // namespace fusec
