/* Contexts and memory for the tests on a GPU. Any failure ends the program. */
#pragma once

#include <cuda.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { SKIPPED = 77 };

#define EXPECT(condition) expect(!(condition), #condition, __FILE__, __LINE__)
/* For the driver and the stubs, whose 0 is success. */
#define CALL(call) expect((int)(call), #call, __FILE__, __LINE__)

static void expect(int status, const char *text, const char *file, int line) {
  if (status) {
    fprintf(stderr, "%s:%d: %s failed with %d\n", file, line, text, status);
    exit(1);
  }
}

static CUcontext newContext(void) {
  CUdevice device;
  CUcontext context;
  CALL(cuDeviceGet(&device, 0));
#if CUDA_VERSION >= 13000
  CALL(cuCtxCreate(&context, NULL, 0, device));
#else
  CALL(cuCtxCreate(&context, 0, device));
#endif
  return context;
}

static CUstream newStream(void) {
  CUstream stream;
  CALL(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

static void *onHost(size_t bytes) {
  void *memory = calloc(bytes + 1, 1);
  EXPECT(memory);
  return memory;
}

static void *onDevice(size_t bytes) {
  CUdeviceptr address = 0;
  if (bytes > 0)
    CALL(cuMemAlloc(&address, bytes));
  return (void *)(uintptr_t)address;
}

static void upload(const void *device, const void *host, size_t bytes, CUstream stream) {
  if (bytes > 0)
    CALL(cuMemcpyHtoDAsync((uintptr_t)device, host, bytes, stream));
}

static void download(void *host, const void *device, size_t bytes, CUstream stream) {
  if (bytes > 0)
    CALL(cuMemcpyDtoHAsync(host, (uintptr_t)device, bytes, stream));
  CALL(cuStreamSynchronize(stream));
}

static void fill(void *device, unsigned char byte, size_t bytes, CUstream stream) {
  if (bytes > 0)
    CALL(cuMemsetD8Async((uintptr_t)device, byte, bytes, stream));
}
