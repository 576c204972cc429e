/* A GPU as the runtime's device, through the CUDA driver. */
#include "fusec/Runtime/Cuda.h"

#include "CublasLt.h"
#include "EarlyStart.h"
#include "TensorMap.h"

#include <cuda.h>
#include <string.h>

static int driverStatus(CUresult result) {
  return result == CUDA_SUCCESS ? (int)RtSuccess : RtErrorDriver + (int)result;
}

#define RT_TRY(call)                                                                               \
  do {                                                                                             \
    const int failure = driverStatus(call);                                                        \
    if (failure)                                                                                   \
      return failure;                                                                              \
  } while (0)

/* `attributes` has room for two, and must live as long as the result. */
static CUlaunchConfig configureLaunch(const RtKernel *kernel, int64_t blocks, int64_t sharedBytes,
                                      CUlaunchAttribute *attributes) {
  CUlaunchConfig config;
  memset(&config, 0, sizeof config);
  memset(attributes, 0, 2 * sizeof *attributes);
  config.gridDimX = (unsigned)blocks;
  config.blockDimX = (unsigned)kernel->threads;
  config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
  config.sharedMemBytes = (unsigned)sharedBytes;
  config.attrs = attributes;
  if (kernel->clusterSize > 1) {
    CUlaunchAttribute *cluster = &attributes[config.numAttrs++];
    cluster->id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    cluster->value.clusterDim.x = (unsigned)kernel->clusterSize;
    cluster->value.clusterDim.y = cluster->value.clusterDim.z = 1;
  }
  return config;
}

/* Whether the device has room for one cluster of the kernel's blocks. */
static int clusterFits(CUfunction function, const RtKernel *kernel, int sharedBytes) {
  CUlaunchAttribute attributes[2];
  const CUlaunchConfig config =
      configureLaunch(kernel, kernel->clusterSize, sharedBytes, attributes);
  int clusters = 0;
  if (kernel->clusterSize > 8 &&
      cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1))
    return 0;
  return cuOccupancyMaxActiveClusters(&clusters, function, &config) == CUDA_SUCCESS && clusters > 0;
}

/* A driver that is older than ptxas refuses the cubin, with one of several errors. So any error
 * but lack of memory falls back to the PTX. */
static int loadCode(RtModule *module, int sm) {
  const RtImage *image = module->image;
  CUmodule code = NULL;
  CUresult loaded = CUDA_ERROR_NO_BINARY_FOR_GPU;
  const int compiledFor = RT_TABLES(image->words)->sm;
  const int needsPortable = *(const char *)image->portablePtx && sm != compiledFor;
  if (*(const char *)image->cubin && sm / 10 == compiledFor / 10 && !needsPortable)
    loaded = cuModuleLoadData(&code, image->cubin);
  if (loaded != CUDA_SUCCESS && loaded != CUDA_ERROR_OUT_OF_MEMORY)
    loaded = cuModuleLoadData(&code, needsPortable ? image->portablePtx : image->ptx);
  RT_TRY(loaded);
  module->code = code;
  return RtSuccess;
}

static int loadKernel(RtModule *module, int number, int sm) {
  RtFunction *loaded = &module->functions[number];
  const int32_t *words = module->image->words;
  const RtKernel *kernel = RT_ITEMS(RtKernel, words, RT_TABLES(words)->kernels) + number;
  const int limit =
      kernel->mostSharedBytes < module->sharedBytes ? kernel->mostSharedBytes : module->sharedBytes;
  if (kernel->isArchitectureSpecific && sm != RT_TABLES(words)->sm) {
    loaded->sharedLimit = -1;
    return RtSuccess;
  }
  CUfunction function = NULL;
  RT_TRY(cuModuleGetFunction(&function, (CUmodule)module->code, RT_AT(char, words, kernel->name)));
  if (limit > 48 * 1024)
    RT_TRY(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, limit));
  RT_TRY(cuOccupancyMaxActiveBlocksPerMultiprocessor(&loaded->mostResidentBlocks, function,
                                                     kernel->threads, 0));
  loaded->handle = function;
  loaded->sharedLimit =
      kernel->clusterSize == 1 || clusterFits(function, kernel, limit) ? limit : -1;
  return RtSuccess;
}

static int gpuOpen(RtModule *module, const RtImage *images, int count) {
  CUdevice device = 0;
  CUcontext context = NULL;
  int major = 0, minor = 0, multiprocessors = 0;
  RT_TRY(cuCtxGetDevice(&device));
  RT_TRY(cuCtxGetCurrent(&context));
  module->context = context;
  RT_TRY(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
  RT_TRY(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
  RT_TRY(cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
  RT_TRY(cuDeviceGetAttribute(&module->sharedBytes,
                              CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device));
  module->multiprocessors = multiprocessors;

  const int sm = 10 * major + minor;
  int status = rtChooseImage(module, images, count, sm);
  if (status)
    return status;
  const RtTables *tables = RT_TABLES(module->image->words);
  if (tables->kernels.count)
    status = loadCode(module, sm);
  for (int i = 0; i < tables->kernels.count && !status; ++i)
    status = loadKernel(module, i, sm);
  if (!status)
    status = rtOpenTensorMaps(module);
  return status || !tables->callsLibrary ? status : rtOpenLibrary(module);
}

static void gpuClose(RtModule *module, const uint64_t *allocations, int count) {
  CUcontext context = (CUcontext)module->context;
  if (!context || cuCtxPushCurrent(context) != CUDA_SUCCESS)
    return;
  if (module->library)
    rtCloseLibrary(module);
  for (int i = 0; i < count; ++i)
    if (allocations[i])
      cuMemFree(allocations[i]);
  if (module->code)
    cuModuleUnload((CUmodule)module->code);
  cuCtxPopCurrent(&context);
}

static int gpuAllocate(const RtModule *module, size_t bytes, uint64_t *address) {
  CUdeviceptr allocated = 0;
  (void)module;
  RT_TRY(cuMemAlloc(&allocated, bytes));
  *address = allocated;
  return RtSuccess;
}

static void gpuRelease(const RtModule *module, uint64_t address) {
  (void)module;
  cuMemFree(address);
}

static int gpuUpload(const RtModule *module, uint64_t to, const void *from, size_t bytes) {
  (void)module;
  return driverStatus(cuMemcpyHtoD(to, from, bytes));
}

static int gpuCopy(const RtModule *module, uint64_t to, uint64_t from, size_t bytes) {
  (void)module;
  return driverStatus(cuMemcpyDtoD(to, from, bytes));
}

static int gpuClear(const RtModule *module, uint64_t to, size_t bytes, void *stream) {
  (void)module;
  return driverStatus(cuMemsetD8Async(to, 0, bytes, (CUstream)stream));
}

static int gpuWait(const RtModule *module) {
  (void)module;
  return driverStatus(cuStreamSynchronize(NULL));
}

static int gpuDownload(const RtModule *module, void *to, uint64_t from, size_t bytes,
                       void *stream) {
  (void)module;
  RT_TRY(cuMemcpyDtoHAsync(to, from, bytes, (CUstream)stream));
  return driverStatus(cuStreamSynchronize((CUstream)stream));
}

static int gpuEnqueue(RtCall *call, const RtLaunch *launch, int64_t blocks, int64_t sharedBytes) {
  const RtKernel *kernel = rtKernel(call, launch);
  CUlaunchAttribute attributes[2];
  CUlaunchConfig config = configureLaunch(kernel, blocks, sharedBytes, attributes);
  config.hStream = (CUstream)call->stream;
  if (rtStartsEarly(call, launch, blocks, sharedBytes)) {
    CUlaunchAttribute *early = &attributes[config.numAttrs++];
    early->id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    early->value.programmaticStreamSerializationAllowed = 1;
  }
  CUfunction function = (CUfunction)call->module->functions[launch->kernel].handle;
  return driverStatus(
      cuLaunchKernelEx(&config, function, kernel->params.count ? call->params : NULL, NULL));
}

RT_API const RtDevice *rtCudaDevice(void) {
  static const RtDevice device = {
      gpuOpen, gpuClose,    gpuAllocate, gpuRelease,     gpuUpload,  gpuCopy,          gpuClear,
      gpuWait, gpuDownload, gpuEnqueue,  rtHasAlgorithm, rtMultiply, rtEncodeTensorMap};
  return &device;
}
