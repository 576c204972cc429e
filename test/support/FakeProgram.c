/* The driver calls that a whole program makes besides a stub's. Launches go to standard error. */
#include "FakeDriver.h"

#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void report(void *stream, const struct FakeLaunch *launch) {
  fprintf(stream, "launch %s\n", launch->kernel);
}

CUresult cuInit(unsigned flags) {
  const char *sm = getenv("FAKE_SM");
  fakeDriver.sm = sm ? atoi(sm) : fakeDriver.sm;
  fakeDriver.onLaunch = report;
  fakeDriver.observer = stderr;
  return flags == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  return device == 0 ? cuCtxGetCurrent(context) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return device == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return context == (CUcontext)&fakeDriver ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
  memcpy(to, (const void *)(uintptr_t)from, bytes);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  snprintf(name, (size_t)length, "Stand-in %d", device);
  return CUDA_SUCCESS;
}
