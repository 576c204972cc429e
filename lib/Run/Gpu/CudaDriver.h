// The part of the CUDA driver that fusec-run uses. It is declared here and loaded at run time, so
// that building needs no cuda.h and a machine without a driver can still run the emulator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace fusec::cuda {

using Status = int;
using Device = int;
using Context = struct OpaqueContext *;
using Module = struct OpaqueModule *;
using Function = struct OpaqueFunction *;
using Stream = struct OpaqueStream *;
using Event = struct OpaqueEvent *;
using Graph = struct OpaqueGraph *;
using GraphExec = struct OpaqueGraphExec *;

enum class DeviceAttribute : int {
  Multiprocessors = 16,
  MemoryKilohertz = 36,
  MemoryBusBits = 37,
  MajorVersion = 75,
  MinorVersion = 76,
  MaxSharedBytesPerBlock = 97,
};
enum class FunctionAttribute : int { MaxDynamicSharedBytes = 8, NonPortableClusterSize = 14 };
enum class CaptureMode : int { ThreadLocal = 1 };

struct LaunchAttribute {
  enum class Id : int { ClusterDimensions = 4, ProgrammaticStreamSerialization = 6 };
  Id id;
  alignas(8) unsigned value[16];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned sharedBytes;
  Stream stream;
  const LaunchAttribute *attributes;
  unsigned attributeCount;
};

class Driver {
public:
  /// Throws an `Error` if there is no driver, or it finds no GPU.
  Driver();

  /// One of the driver's functions. Calling it throws an `Error` unless it succeeds.
  template <typename... Args> class Entry {
  public:
    Entry(const Driver *driver, const char *name)
        : driver(driver), name(name),
          function(reinterpret_cast<Status (*)(Args...)>(driver->find(name))) {}
    void operator()(Args... args) const { driver->check(function(args...), name); }
    bool attempt(Args... args) const { return function(args...) == 0; }

  private:
    const Driver *driver;
    const char *name;
    Status (*function)(Args...);
  };

  Driver(const Driver &) = delete;
  Driver &operator=(const Driver &) = delete;

private:
  void *find(const char *name) const;
  void check(Status status, const char *name) const;

  void *library; ///< Never closed: the driver leaves threads running.

public:
  Entry<unsigned> init{this, "cuInit"};
  Entry<Status, const char **> errorString{this, "cuGetErrorString"};
  Entry<Device *, int> getDevice{this, "cuDeviceGet"};
  Entry<char *, int, Device> getName{this, "cuDeviceGetName"};
  Entry<int *, DeviceAttribute, Device> getAttribute{this, "cuDeviceGetAttribute"};
  Entry<Context *, Device> retainContext{this, "cuDevicePrimaryCtxRetain"};
  Entry<Context> setContext{this, "cuCtxSetCurrent"};
  Entry<> synchronize{this, "cuCtxSynchronize"};

  Entry<Module *, const void *> loadModule{this, "cuModuleLoadData"};
  Entry<Module> unloadModule{this, "cuModuleUnload"};
  Entry<Function *, Module, const char *> getFunction{this, "cuModuleGetFunction"};
  Entry<Function, FunctionAttribute, int> setAttribute{this, "cuFuncSetAttribute"};
  Entry<int *, Function, const LaunchConfig *> countClusters{this, "cuOccupancyMaxActiveClusters"};
  Entry<const LaunchConfig *, Function, void **, void **> launch{this, "cuLaunchKernelEx"};

  Entry<uint64_t *, size_t> allocate{this, "cuMemAlloc_v2"};
  Entry<uint64_t> free{this, "cuMemFree_v2"};
  Entry<uint64_t, unsigned char, size_t> fill{this, "cuMemsetD8_v2"};
  Entry<uint64_t, const void *, size_t> upload{this, "cuMemcpyHtoD_v2"};
  Entry<void *, uint64_t, size_t> download{this, "cuMemcpyDtoH_v2"};

  Entry<Stream *, unsigned> createStream{this, "cuStreamCreate"};
  Entry<Stream> destroyStream{this, "cuStreamDestroy_v2"};
  Entry<Stream, CaptureMode> beginCapture{this, "cuStreamBeginCapture_v2"};
  Entry<Stream, Graph *> endCapture{this, "cuStreamEndCapture"};
  Entry<Graph> destroyGraph{this, "cuGraphDestroy"};
  Entry<GraphExec *, Graph, unsigned long long> instantiate{this, "cuGraphInstantiateWithFlags"};
  Entry<GraphExec, Stream> launchGraph{this, "cuGraphLaunch"};
  Entry<GraphExec> destroyGraphExec{this, "cuGraphExecDestroy"};
  Entry<Event *, unsigned> createEvent{this, "cuEventCreate"};
  Entry<Event, Stream> recordEvent{this, "cuEventRecord"};
  Entry<float *, Event, Event> elapsedMilliseconds{this, "cuEventElapsedTime"};
  Entry<Event> destroyEvent{this, "cuEventDestroy_v2"};

  /// The first GPU.
  Device device = 0;
  int attribute(DeviceAttribute attribute) const;
};

/// A handle of the driver's that is released at the end of its scope.
template <typename Handle> class Owned {
public:
  explicit Owned(const Driver::Entry<Handle> &release) : release(release) {}
  Owned(const Owned &) = delete;
  Owned &operator=(const Owned &) = delete;
  ~Owned() {
    if (handle)
      release.attempt(*handle);
  }

  /// Calls a function of the driver's whose first parameter receives the handle.
  template <typename Create, typename... Args> void create(const Create &function, Args... args) {
    Handle created{};
    function(&created, args...);
    handle = created;
  }
  Handle get() const { return handle.value(); }

private:
  const Driver::Entry<Handle> &release;
  std::optional<Handle> handle;
};

} // namespace fusec::cuda
