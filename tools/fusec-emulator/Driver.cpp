// The calls of the CUDA driver that a program makes around its stubs. Memory is the host's, and all
// work is done by the time that it is enqueued.
#include "fusec/Run/EmulatedDevice.h"

#include <cstring>

namespace {

constexpr int success = 0, invalidValue = 1, outOfMemory = 2, invalidDevice = 101;

/// Contexts and streams are all one, and their handle is any pointer but null.
int giveHandle(const void **handle) {
  *handle = &success;
  return success;
}

int copy(void *to, const void *from, size_t bytes) {
  std::memmove(to, from, bytes);
  return success;
}

int fill(void *to, unsigned char value, size_t bytes) {
  std::memset(to, value, bytes);
  return success;
}

} // namespace

extern "C" {

int cuInit(unsigned) { return success; }
int cuDeviceGetCount(int *count) { return *count = 1, success; }
int cuDeviceGet(int *device, int ordinal) { return (*device = ordinal) ? invalidDevice : success; }
int cuDevicePrimaryCtxRetain(const void **context, int) { return giveHandle(context); }
int cuDevicePrimaryCtxRelease_v2(int) { return success; }
int cuCtxGetCurrent(const void **context) { return giveHandle(context); }
int cuCtxSetCurrent(void *) { return success; }
int cuCtxSynchronize() { return success; }
int cuStreamCreate(const void **stream, unsigned) { return giveHandle(stream); }
int cuStreamDestroy_v2(void *) { return success; }
int cuStreamSynchronize(void *) { return success; }

int cuGetErrorString(int error, const char **text) {
  *text = error == outOfMemory ? "out of memory" : "the emulator failed";
  return success;
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
  if (bytes == 0)
    return invalidValue;
  *address = fusec::EmulatedDevice::allocate(bytes);
  return *address ? success : outOfMemory;
}

int cuMemFree_v2(uint64_t address) {
  fusec::EmulatedDevice::release(address);
  return success;
}

int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes) { return copy(to, from, bytes); }
int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes) { return copy(to, from, bytes); }
int cuMemcpyDtoD_v2(void *to, const void *from, size_t bytes) { return copy(to, from, bytes); }
int cuMemsetD8_v2(void *to, unsigned char value, size_t bytes) { return fill(to, value, bytes); }

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *) {
  return copy(to, from, bytes);
}
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *) {
  return copy(to, from, bytes);
}
int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t bytes, void *) {
  return copy(to, from, bytes);
}
int cuMemsetD8Async(void *to, unsigned char value, size_t bytes, void *) {
  return fill(to, value, bytes);
}

} // extern "C"
