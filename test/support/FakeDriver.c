/* The driver calls that a stub makes, with the real driver's checks of a launch. */
#define _POSIX_C_SOURCE 200112L
#include "FakeDriver.h"

#include <cuda.h>
#include <stdlib.h>
#include <string.h>

struct FakeDriver fakeDriver = {
    .sm = 90, .multiprocessors = 132, .sharedBytesPerBlock = 227 * 1024, .largestCluster = 16};

struct CUfunc_st {
  const char *name;
  unsigned sharedLimit;
  int allowsLargeClusters;
  struct CUfunc_st *next;
};

struct CUmod_st {
  struct CUfunc_st *functions;
};

#define MAY_FAIL()                                                                                 \
  if (++fakeDriver.calls == fakeDriver.failingCall)                                                \
  return CUDA_ERROR_OUT_OF_MEMORY

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "invalid value";
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
  MAY_FAIL();
  *version = fakeDriver.version;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
  MAY_FAIL();
  *device = 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  MAY_FAIL();
  *context = (CUcontext)&fakeDriver;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  ++fakeDriver.pushedContexts;
  return context == (CUcontext)&fakeDriver ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  --fakeDriver.pushedContexts;
  *context = (CUcontext)&fakeDriver;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  MAY_FAIL();
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
    *value = fakeDriver.sm / 10;
  else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
    *value = fakeDriver.sm % 10;
  else if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
    *value = fakeDriver.multiprocessors;
  else if (attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
    *value = fakeDriver.sharedBytesPerBlock;
  else if (attribute == CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE ||
           attribute == CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)
    *value = 1024;
  else
    return CUDA_ERROR_INVALID_VALUE;
  return device == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  MAY_FAIL();
  if (fakeDriver.cubinError && strncmp(image, "\177ELF", 4) == 0)
    return (CUresult)fakeDriver.cubinError;
  fakeDriver.image = image;
  ++fakeDriver.liveModules;
  *module = calloc(1, sizeof **module);
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
  for (CUfunction function = module->functions, next; function; function = next) {
    next = function->next;
    free(function);
  }
  free(module);
  --fakeDriver.liveModules;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  MAY_FAIL();
  if (fakeDriver.missingKernel && strcmp(name, fakeDriver.missingKernel) == 0)
    return CUDA_ERROR_NOT_FOUND;
  const struct CUfunc_st fresh = {name, 48 * 1024, 0, module->functions};
  *function = module->functions = malloc(sizeof fresh);
  **function = fresh;
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
    function->allowsLargeClusters = value;
    return CUDA_SUCCESS;
  }
  MAY_FAIL();
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ||
      value > fakeDriver.sharedBytesPerBlock)
    return CUDA_ERROR_INVALID_VALUE;
  function->sharedLimit = (unsigned)value;
  return CUDA_SUCCESS;
}

static CUresult describe(const CUlaunchConfig *config, CUfunction function,
                         struct FakeLaunch *launch) {
  const struct FakeLaunch plain = {function->name,
                                   config->gridDimX,
                                   config->blockDimX,
                                   config->sharedMemBytes,
                                   1,
                                   0,
                                   config->hStream,
                                   NULL};
  *launch = plain;
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const CUlaunchAttributeValue *value = &config->attrs[i].value;
    if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      launch->clusterSize = value->clusterDim.x * value->clusterDim.y * value->clusterDim.z;
    else if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      launch->isEarly = value->programmaticStreamSerializationAllowed;
    else
      return CUDA_ERROR_INVALID_VALUE;
  }
  const int isValid =
      config->gridDimY * config->gridDimZ * config->blockDimY * config->blockDimZ == 1 &&
      launch->blocks > 0 && launch->blocks <= INT32_MAX && launch->clusterSize > 0 &&
      launch->blocks % launch->clusterSize == 0 && launch->sharedBytes <= function->sharedLimit &&
      (launch->clusterSize <= 8 || function->allowsLargeClusters);
  return isValid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *count, CUfunction function, int threads,
                                                     size_t sharedBytes) {
  MAY_FAIL();
  *count = 2048 / threads;
  return function && sharedBytes == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuOccupancyMaxActiveClusters(int *count, CUfunction function,
                                      const CUlaunchConfig *config) {
  struct FakeLaunch launch;
  const CUresult result = describe(config, function, &launch);
  *count = (int)launch.clusterSize <= fakeDriver.largestCluster;
  return result;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **params,
                          void **extra) {
  MAY_FAIL();
  struct FakeLaunch launch;
  if (extra || describe(config, function, &launch) != CUDA_SUCCESS)
    return CUDA_ERROR_INVALID_VALUE;
  launch.params = params;
  if (fakeDriver.onLaunch)
    fakeDriver.onLaunch(fakeDriver.observer, &launch);
  return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *to, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *extents, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  MAY_FAIL();
  struct FakeTensorMap map = {.address = (uintptr_t)address,
                              .flags = UINT64_MAX,
                              .type = type,
                              .rank = rank,
                              .swizzle = swizzle};
  int isValid = (uintptr_t)to % 64 == 0 && map.address % 16 == 0 && rank >= 1 && rank <= 5 &&
                interleave == CU_TENSOR_MAP_INTERLEAVE_NONE &&
                promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B &&
                fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
  for (unsigned i = 0; i < rank && isValid; ++i) {
    map.extents[i] = extents[i];
    map.box[i] = box[i];
    if (i > 0)
      map.strides[i - 1] = strides[i - 1];
    isValid = extents[i] >= 1 && extents[i] <= 1ULL << 32 && box[i] >= 1 && box[i] <= 256 &&
              steps[i] == 1 && (i == 0 || (strides[i - 1] % 16 == 0 && strides[i - 1] >> 40 == 0));
  }
  if (!isValid)
    return CUDA_ERROR_INVALID_VALUE;
  memcpy((void *)to, &map, sizeof map);
  ++fakeDriver.encodedMaps;
  return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *to, CUtensorMapDataType type, cuuint32_t rank,
                                 void *address, const cuuint64_t *extents,
                                 const cuuint64_t *strides, const int *lowerCorner,
                                 const int *upperCorner, cuuint32_t channels, cuuint32_t pixels,
                                 const cuuint32_t *steps, CUtensorMapInterleave interleave,
                                 CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                 CUtensorMapFloatOOBfill fill) {
  const cuuint32_t box[5] = {channels, pixels, 1, 1, 1}, ones[5] = {1, 1, 1, 1, 1};
  if (rank < 3 || rank > 5)
    return CUDA_ERROR_INVALID_VALUE;
  for (unsigned i = 0; i + 2 < rank; ++i)
    if (steps[1 + i] < 1 || steps[1 + i] > 8 ||
        lowerCorner[i] >= (int64_t)extents[1 + i] + upperCorner[i])
      return CUDA_ERROR_INVALID_VALUE;
  return cuTensorMapEncodeTiled(to, type, rank, address, extents, strides, box, ones, interleave,
                                swizzle, promotion, fill);
}

/* An allocation's size stands before it. */
enum { Margin = 256 };

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  MAY_FAIL();
  void *start = NULL;
  if (posix_memalign(&start, Margin, Margin + bytes) != 0)
    return CUDA_ERROR_OUT_OF_MEMORY;
  *(size_t *)start = bytes;
  ++fakeDriver.liveAllocations;
  fakeDriver.liveBytes += bytes;
  if (fakeDriver.liveBytes > fakeDriver.mostBytes)
    fakeDriver.mostBytes = fakeDriver.liveBytes;
  fakeDriver.upload = (char *)start + Margin;
  *address = (uintptr_t)fakeDriver.upload;
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  size_t *start = (size_t *)(uintptr_t)(address - Margin);
  --fakeDriver.liveAllocations;
  fakeDriver.liveBytes -= *start;
  free(start);
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  MAY_FAIL();
  (void)stream;
  memset((void *)(uintptr_t)to, value, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return cuMemcpyHtoD(to, (const void *)(uintptr_t)from, bytes);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  (void)stream;
  return cuMemcpyDtoD((uintptr_t)to, from, bytes);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
  MAY_FAIL();
  memcpy((void *)(uintptr_t)to, from, bytes);
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  MAY_FAIL();
  return stream ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
}
