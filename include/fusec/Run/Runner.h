// Runs a module on tensors in host memory, in the emulator or on a GPU, through the runtime that
// stubs have.
#pragma once

#include "fusec/Host/Tables.h"
#include "fusec/Run/EmulatedDevice.h"
#include "fusec/Run/Rehearsal.h"
#include "fusec/Support/Tensor.h"

#include <array>
#include <cstddef>

namespace fusec {

/// Fills outputs, the workspace and emulated shared memory before a run. It is NaN in every float.
constexpr std::byte poisonByte{0xff};

/// A tensor as its strides lay it out, from its first element to its last: see `spannedElements`.
using TensorBytes = std::vector<std::byte>;

struct Invocation {
  SymbolValues symbols;            ///< With the integer host scalars.
  std::vector<TensorBytes> inputs; ///< One for each input; empty for a host scalar or a weight.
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

/// Runs a module's first entry. Bad sizes and failed device-side assertions throw an `Error`. A
/// fault that the emulator finds in a kernel throws an `InternalError`.
class Runner {
public:
  Runner(const Runner &) = delete;
  Runner &operator=(const Runner &) = delete;
  virtual ~Runner();

  /// Once, before anything else, for a module that has weights. `tensors` has each by its name.
  /// With `misaligned`, each starts one element past an aligned address.
  void setWeights(const NamedTensors &tensors, bool misaligned);

  RunResult run(const Invocation &invocation, const ForcedVariants &forced = {});
  /// What `run` would do. It needs no tensors.
  Rehearsal rehearse(const Invocation &invocation, const ForcedVariants &forced = {}) const;
  /// What to force so that a few runs take every legal variant. The first forces nothing;
  /// any other that would start more than `mostThreads` is left out.
  std::vector<ForcedVariants> coverVariants(const Invocation &invocation,
                                            int64_t mostThreads = Interval::infinity) const;

protected:
  /// A tensor, the workspace or one of the optional pointers.
  struct Allocation {
    uint64_t address = 0; ///< 0 if it is empty.
    size_t size = 0;
  };
  /// An invocation whose data is on the device, and the structs that a C program would fill.
  struct Staged {
    std::vector<Allocation> inputs, outputs;
    Allocation status, deviceOffset, workspace;
    std::vector<std::byte> args, state;
  };

  explicit Runner(Module module);

  void open(const RtDevice &device, void *context, std::string cubin, std::string ptx,
            std::string portablePtx = {});
  /// For the destructor of the device's owner.
  void close();

  /// Its memory lasts until `releaseMemory`.
  Staged stage(const Invocation &invocation);
  void enqueue(const Staged &staged, const ForcedVariants &forced, void *stream = nullptr);
  /// Throws unless a status of the runtime is success.
  void check(int status) const;

  /// Memory that is aligned to 256 bytes and filled with `poisonByte`.
  virtual uint64_t allocate(size_t size) = 0;
  virtual void releaseMemory() = 0;
  /// For a status from `RtErrorDriver` on.
  [[noreturn]] virtual void throwDeviceFailure(int status) const = 0;

  const Module module;
  const Interface &interface;

private:
  using Placer = std::function<Allocation(size_t size, size_t skew, std::span<const std::byte>)>;

  Staged arrange(const Invocation &invocation, const Placer &place) const;
  void fillStructs(Staged &staged, const Invocation &invocation) const;
  TensorBytes fetch(Allocation allocation) const;

  const host::Abi abi;
  const host::Tables tables;
  std::string cubin, ptx, portablePtx;
  RtImage image{};
  RtModule loaded{};
  std::vector<uint64_t> weights; ///< Their allocations.
};

std::unique_ptr<Runner> makeEmulator(Module module, const EmulatorOptions &options = {});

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
  /// The median seconds that the entry takes when a CUDA graph replays it over rotating copies of
  /// the tensors, so that only small ones stay in the L2 cache.
  virtual double time(const Invocation &invocation, const ForcedVariants &forced = {}) = 0;

protected:
  using Runner::Runner;
};

/// The code is that of a `TargetCode`, and `cubin` may be empty. Without a GPU it throws an
/// `Error`.
std::unique_ptr<GpuRunner> makeGpuRunner(Module module, std::string cubin, std::string ptx,
                                         std::string portablePtx = {});

} // namespace fusec
