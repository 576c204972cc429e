/* Adds to FakeDriver.c the calls that the Python package makes itself, and notes the stream. */
#include "FakeDriver.h"

#include <cuda.h>

void *last_stream;

CUresult cuInit(unsigned flags) { return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS; }

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  return device ? CUDA_ERROR_INVALID_DEVICE : cuCtxGetCurrent(context);
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

static void note(void *stream, const struct FakeLaunch *launch) {
  *(void **)stream = launch->stream;
}

void start_recording(void) {
  fakeDriver.onLaunch = note;
  fakeDriver.observer = &last_stream;
}
