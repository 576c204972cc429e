// Runs a launch plan on tensors in host memory, in the emulator or on a GPU.
#pragma once

#include "fusec/Kernel/PlanWalker.h"

#include <array>
#include <cstddef>

namespace fusec {

/// Fills outputs, the workspace and emulated shared memory before a run. It is NaN in every float.
constexpr std::byte poisonByte{0xff};

/// A tensor as its strides lay it out, from its first element to its last: see `spannedElements`.
using TensorBytes = std::vector<std::byte>;

struct Invocation {
  SymbolValues symbols;            ///< With the integer host scalars.
  std::vector<TensorBytes> inputs; ///< One for each input; empty for a host scalar.
  /// The other host scalars, by the input's index, as real and imaginary parts. A bool is 0 or 1.
  std::map<int, std::array<double, 2>> scalars;
  uint64_t seed = 0;
  uint64_t offset = 0;
  std::optional<uint64_t> deviceOffset; ///< Without it, the pointer is null.
  /// Puts each input and output one element past a multiple of 256 bytes.
  bool misaligned = false;
};

struct RunResult {
  std::vector<TensorBytes> outputs;         ///< Gaps between strides hold `poisonByte`.
  std::map<int, TensorBytes> updatedInputs; ///< By the input's index.
  int32_t status = 0;                       ///< What `device_status` holds afterwards.
  std::vector<std::string> variants;        ///< The labels of those taken.
  int launches = 0;
};

/// Bad sizes and failed device-side assertions throw an `Error`. A fault that the emulator finds
/// in a kernel throws an `InternalError`. The plan must outlive the runner.
class Runner {
public:
  virtual ~Runner();

  RunResult run(const Invocation &invocation, const ForcedVariants &forced = {});
  /// What to force so that a few runs take every legal variant. The first forces nothing;
  /// any other that would start more than `mostThreads` is left out.
  std::vector<ForcedVariants> coverVariants(const Invocation &invocation,
                                            int64_t mostThreads = Interval::infinity) const;

protected:
  /// A tensor, the workspace, the constants or one of the optional pointers.
  struct Allocation {
    uint64_t address = 0; ///< 0 if it is empty.
    size_t size = 0;
  };
  /// An invocation whose data is on the device.
  struct Staged {
    std::vector<Allocation> inputs, outputs;
    Allocation status;
    std::vector<Allocation> buffers; ///< One for each buffer of the plan.
    ResolvedPlan resolved;
  };

  explicit Runner(const Plan &plan) : plan(plan) {}

  /// Its memory lasts until `releaseMemory`.
  Staged stage(const Invocation &invocation, const ForcedVariants &forced);

  virtual int multiprocessors() const = 0;
  virtual bool canRun(int kernel) const = 0;
  virtual bool canMultiply(const ResolvedProduct &product) const = 0;
  /// Memory that is aligned to 256 bytes and filled with `poisonByte`.
  virtual uint64_t allocate(size_t size) = 0;
  virtual void releaseMemory() = 0;
  virtual void upload(uint64_t address, std::span<const std::byte> bytes) = 0;
  virtual void download(std::span<std::byte> bytes, uint64_t address) = 0;
  /// Runs steps without loops to their end.
  virtual void execute(const Staged &staged, std::span<const ResolvedStep> steps) = 0;

  const Plan &plan;

private:
  PlanInputs planInputs(const Invocation &invocation) const;
  void follow(const Staged &staged, std::span<const ResolvedStep> steps);
  Staged placeTensors(const Invocation &invocation);
  Allocation place(size_t size, size_t skew, std::span<const std::byte> contents = {});
  TensorBytes fetch(Allocation allocation);
};

struct EmulatorOptions {
  int multiprocessors = 4;
  uint64_t seed = 0; ///< Of the order in which blocks and threads run.
};

/// Runs the kernels on the CPU, and checks their memory accesses and synchronization.
std::unique_ptr<Runner> makeEmulator(const Plan &plan, const EmulatorOptions &options = {});

struct GpuInfo {
  std::string name;
  int sm = 0; ///< As in `Target`.
  int multiprocessors = 0;
  double bytesPerSecond = 0; ///< The memory's peak bandwidth.
};

/// The first GPU, if there is a driver and it finds one.
std::optional<GpuInfo> findGpu();

class GpuRunner : public Runner {
public:
  /// The median seconds that the plan takes when a CUDA graph replays it over rotating copies of
  /// the tensors, so that only small ones stay in the L2 cache.
  virtual double time(const Invocation &invocation, const ForcedVariants &forced = {}) = 0;

protected:
  using Runner::Runner;
};

/// `image` is the plan's kernels as a cubin, a fatbin or PTX. Without a GPU it throws an `Error`.
std::unique_ptr<GpuRunner> makeGpuRunner(const Plan &plan, const std::string &image);

} // namespace fusec
