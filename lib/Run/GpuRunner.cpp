// Runs and times a module on the first GPU.
#include "fusec/Run/Runner.h"
#include "fusec/Runtime/Cuda.h"
#include "fusec/Runtime/Dynamic/cuda.h"

#include <algorithm>

namespace fusec {
namespace {

/// Timed runs rotate through copies of the tensors that together are far larger than an L2 cache.
constexpr size_t rotatedBytes = 600'000'000;
constexpr size_t fewestCopies = 2, mostCopies = 40;
constexpr int samples = 9, replaysPerSample = 5;

[[noreturn]] void failInDriver(CUresult result) {
  const char *text = "unknown error";
  cuGetErrorString(result, &text);
  fail({}, "the CUDA driver failed: {} (CUDA error {})", text ? text : "unknown error", result);
}

void require(CUresult result) {
  if (result != CUDA_SUCCESS)
    failInDriver(result);
}

/// Libraries are never closed: the driver leaves threads running.
bool openLibrary(const char *name) { return dlopen(name, RTLD_NOW | RTLD_GLOBAL) != nullptr; }

std::optional<CUdevice> firstDevice() {
  CUdevice device = 0;
  if (!openLibrary("libcuda.so.1") || cuInit(0) != CUDA_SUCCESS ||
      cuDeviceGet(&device, 0) != CUDA_SUCCESS)
    return std::nullopt;
  return device;
}

/// A handle of the driver's, released at the end of its scope.
template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, int (*)(Handle)>;

template <typename Handle, typename Create>
Owned<Handle> makeOwned(int (*release)(Handle), Create create) {
  Handle handle = nullptr;
  require(create(&handle));
  return {handle, release};
}

class CudaRunner final : public GpuRunner {
public:
  CudaRunner(Module given, std::string cubin, std::string ptx, std::string portablePtx)
      : GpuRunner(std::move(given)) {
    const std::optional<CUdevice> device = firstDevice();
    if (!device)
      fail({}, "there is no GPU");
    if (!cuLaunchKernelEx)
      fail({}, "the CUDA driver is too old: it lacks cuLaunchKernelEx");
    if (module.callsLibrary() && !openLibrary("libcublasLt.so.13") &&
        !openLibrary("libcublasLt.so.12"))
      fail({}, "cannot load cuBLASLt, which --no-libraries does without: {}", dlerror());
    // As in CUDA's runtime, the context lasts until the process ends: making one takes far longer
    // than most runs.
    CUcontext context = nullptr;
    require(cuDevicePrimaryCtxRetain(&context, *device));
    require(cuCtxSetCurrent(context));
    open(*rtCudaDevice(), nullptr, std::move(cubin), std::move(ptx), std::move(portablePtx));
  }

  ~CudaRunner() override {
    freeFrom(0);
    close();
  }

  double time(const Invocation &invocation, const ForcedVariants &forced) override {
    if (interface.synchronizes)
      fail({}, "a graph with a while_loop cannot be timed, since it cannot be captured");
    const std::vector<Staged> copies = stageCopies(invocation);
    // Also loads the library's kernels, and reports failures, before the capture.
    enqueue(copies.front(), forced);
    require(cuCtxSynchronize());
    if (rehearse(invocation, forced).launches == 0)
      return 0;

    const auto stream =
        makeOwned(cuStreamDestroy, [](CUstream *s) { return cuStreamCreate(s, 0); });
    require(cuStreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    for (const Staged &copy : copies)
      enqueue(copy, forced, stream.get());
    const auto graph =
        makeOwned(cuGraphDestroy, [&](CUgraph *g) { return cuStreamEndCapture(stream.get(), g); });
    const auto executable = makeOwned(cuGraphExecDestroy, [&](CUgraphExec *made) {
      return cuGraphInstantiateWithFlags(made, graph.get(), 0);
    });

    std::array<double, samples> seconds{};
    for (double &sample : seconds)
      sample = timeReplays(executable.get(), stream.get()) / static_cast<double>(copies.size());
    std::ranges::sort(seconds);
    return seconds[samples / 2];
  }

private:
  /// The driver is slow to map memory, and the runs of one invocation ask for the same sizes.
  uint64_t allocate(size_t size) override {
    if (allocationsInUse < allocations.size() && allocations[allocationsInUse].size != size)
      freeFrom(allocationsInUse);
    if (allocationsInUse == allocations.size()) {
      CUdeviceptr address = 0;
      require(cuMemAlloc(&address, size));
      allocations.push_back({address, size});
    }
    const uint64_t address = allocations[allocationsInUse++].address;
    require(cuMemsetD8Async(address, static_cast<unsigned char>(poisonByte), size, nullptr));
    return address;
  }

  void freeFrom(size_t first) {
    for (; allocations.size() > first; allocations.pop_back())
      cuMemFree(allocations.back().address);
  }

  void releaseMemory() override { allocationsInUse = 0; }

  [[noreturn]] void throwDeviceFailure(int status) const override {
    failInDriver(status - RtErrorDriver);
  }

  std::vector<Staged> stageCopies(const Invocation &invocation) {
    releaseMemory();
    std::vector<Staged> copies;
    copies.reserve(mostCopies);
    copies.push_back(stage(invocation));
    size_t bytes = 0;
    for (const auto *tensors : {&copies[0].inputs, &copies[0].outputs})
      for (const Allocation &tensor : *tensors)
        bytes += tensor.size;
    while (copies.size() < fewestCopies ||
           (copies.size() < mostCopies && copies.size() * bytes < rotatedBytes))
      copies.push_back(stage(invocation));
    return copies;
  }

  /// Seconds for one replay.
  static double timeReplays(CUgraphExec graph, CUstream stream) {
    const auto create = [](CUevent *event) { return cuEventCreate(event, 0); };
    const auto start = makeOwned(cuEventDestroy, create), stop = makeOwned(cuEventDestroy, create);
    // An untimed replay keeps the device busy while the others are enqueued.
    require(cuGraphLaunch(graph, stream));
    require(cuEventRecord(start.get(), stream));
    for (int i = 0; i < replaysPerSample; ++i)
      require(cuGraphLaunch(graph, stream));
    require(cuEventRecord(stop.get(), stream));
    require(cuCtxSynchronize());
    float milliseconds = 0;
    require(cuEventElapsedTime(&milliseconds, start.get(), stop.get()));
    return milliseconds / 1e3 / replaysPerSample;
  }

  std::vector<Allocation> allocations;
  size_t allocationsInUse = 0;
};

} // namespace

std::optional<GpuInfo> findGpu() {
  const std::optional<CUdevice> device = firstDevice();
  if (!device)
    return std::nullopt;
  const auto attribute = [&](int which) {
    int value = 0;
    require(cuDeviceGetAttribute(&value, which, *device));
    return value;
  };
  std::array<char, 256> name{};
  require(cuDeviceGetName(name.data(), name.size(), *device));
  // The memory moves data on both edges of its clock.
  const double transfersPerSecond = 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
  return GpuInfo{.name = name.data(),
                 .sm = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                       attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
                 .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                 .bytesPerSecond = transfersPerSecond *
                                   attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8};
}

std::unique_ptr<GpuRunner> makeGpuRunner(Module module, std::string cubin, std::string ptx,
                                         std::string portablePtx) {
  return std::make_unique<CudaRunner>(std::move(module), std::move(cubin), std::move(ptx),
                                      std::move(portablePtx));
}

} // namespace fusec
