/* The part of the CUDA driver's interface that fusec-run uses, in place of the toolkit's header.
 * Each call looks its function up, so building needs no toolkit and running needs no driver.
 * libcuda must have been opened with RTLD_GLOBAL. */
#pragma once

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

typedef int CUresult, CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphExec_st *CUgraphExec;
typedef struct CUtensorMap_st CUtensorMap;
typedef uint32_t cuuint32_t;
typedef uint64_t cuuint64_t;
typedef int CUtensorMapDataType, CUtensorMapSwizzle;

enum {
  CUDA_SUCCESS = 0,
  CUDA_ERROR_OUT_OF_MEMORY = 2,
  CUDA_ERROR_NO_BINARY_FOR_GPU = 209,
  CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
  CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE = 36,
  CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH = 37,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
  CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
  CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14,
  CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4,
  CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
  CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1,
  CU_TENSOR_MAP_DATA_TYPE_UINT8 = 0,
  CU_TENSOR_MAP_DATA_TYPE_UINT16 = 1,
  CU_TENSOR_MAP_DATA_TYPE_UINT32 = 2,
  CU_TENSOR_MAP_DATA_TYPE_UINT64 = 4,
  CU_TENSOR_MAP_INTERLEAVE_NONE = 0,
  CU_TENSOR_MAP_SWIZZLE_NONE = 0,
  CU_TENSOR_MAP_SWIZZLE_32B = 1,
  CU_TENSOR_MAP_SWIZZLE_64B = 2,
  CU_TENSOR_MAP_SWIZZLE_128B = 3,
  CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2,
  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0,
};

typedef struct CUlaunchAttribute {
  int id;
  union {
    struct {
      unsigned x, y, z;
    } clusterDim;
    int programmaticStreamSerializationAllowed;
    unsigned long long size[8];
  } value;
} CUlaunchAttribute;

typedef struct CUlaunchConfig {
  unsigned gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
  CUstream hStream;
  CUlaunchAttribute *attrs;
  unsigned numAttrs;
} CUlaunchConfig;

#define RT_FIND(name, ...) ((int (*)(__VA_ARGS__))dlsym(RTLD_DEFAULT, name))

#define cuInit RT_FIND("cuInit", unsigned)
#define cuDriverGetVersion RT_FIND("cuDriverGetVersion", int *)
#define cuGetErrorString RT_FIND("cuGetErrorString", CUresult, const char **)
#define cuDeviceGet RT_FIND("cuDeviceGet", CUdevice *, int)
#define cuDeviceGetName RT_FIND("cuDeviceGetName", char *, int, CUdevice)
#define cuDeviceGetAttribute RT_FIND("cuDeviceGetAttribute", int *, int, CUdevice)
#define cuDevicePrimaryCtxRetain RT_FIND("cuDevicePrimaryCtxRetain", CUcontext *, CUdevice)
#define cuCtxGetDevice RT_FIND("cuCtxGetDevice", CUdevice *)
#define cuCtxGetCurrent RT_FIND("cuCtxGetCurrent", CUcontext *)
#define cuCtxSetCurrent RT_FIND("cuCtxSetCurrent", CUcontext)
#define cuCtxPushCurrent RT_FIND("cuCtxPushCurrent_v2", CUcontext)
#define cuCtxPopCurrent RT_FIND("cuCtxPopCurrent_v2", CUcontext *)
#define cuCtxSynchronize RT_FIND("cuCtxSynchronize", void)

#define cuModuleLoadData RT_FIND("cuModuleLoadData", CUmodule *, const void *)
#define cuModuleUnload RT_FIND("cuModuleUnload", CUmodule)
#define cuModuleGetFunction RT_FIND("cuModuleGetFunction", CUfunction *, CUmodule, const char *)
#define cuFuncSetAttribute RT_FIND("cuFuncSetAttribute", CUfunction, int, int)
#define cuOccupancyMaxActiveBlocksPerMultiprocessor                                                \
  RT_FIND("cuOccupancyMaxActiveBlocksPerMultiprocessor", int *, CUfunction, int, size_t)
#define cuOccupancyMaxActiveClusters                                                               \
  RT_FIND("cuOccupancyMaxActiveClusters", int *, CUfunction, const CUlaunchConfig *)
#define cuLaunchKernelEx                                                                           \
  RT_FIND("cuLaunchKernelEx", const CUlaunchConfig *, CUfunction, void **, void **)
#define cuTensorMapEncodeTiled                                                                     \
  RT_FIND("cuTensorMapEncodeTiled", CUtensorMap *, int, cuuint32_t, void *, const cuuint64_t *,    \
          const cuuint64_t *, const cuuint32_t *, const cuuint32_t *, int, int, int, int)
#define cuTensorMapEncodeIm2col                                                                    \
  RT_FIND("cuTensorMapEncodeIm2col", CUtensorMap *, int, cuuint32_t, void *, const cuuint64_t *,   \
          const cuuint64_t *, const int *, const int *, cuuint32_t, cuuint32_t,                    \
          const cuuint32_t *, int, int, int, int)

#define cuMemAlloc RT_FIND("cuMemAlloc_v2", CUdeviceptr *, size_t)
#define cuMemFree RT_FIND("cuMemFree_v2", CUdeviceptr)
#define cuMemsetD8Async RT_FIND("cuMemsetD8Async", CUdeviceptr, unsigned char, size_t, CUstream)
#define cuMemcpyHtoD RT_FIND("cuMemcpyHtoD_v2", CUdeviceptr, const void *, size_t)
#define cuMemcpyDtoD RT_FIND("cuMemcpyDtoD_v2", CUdeviceptr, CUdeviceptr, size_t)
#define cuMemcpyDtoHAsync RT_FIND("cuMemcpyDtoHAsync_v2", void *, CUdeviceptr, size_t, CUstream)

#define cuStreamCreate RT_FIND("cuStreamCreate", CUstream *, unsigned)
#define cuStreamDestroy RT_FIND("cuStreamDestroy_v2", CUstream)
#define cuStreamSynchronize RT_FIND("cuStreamSynchronize", CUstream)
#define cuStreamBeginCapture RT_FIND("cuStreamBeginCapture_v2", CUstream, int)
#define cuStreamEndCapture RT_FIND("cuStreamEndCapture", CUstream, CUgraph *)
#define cuGraphDestroy RT_FIND("cuGraphDestroy", CUgraph)
#define cuGraphInstantiateWithFlags                                                                \
  RT_FIND("cuGraphInstantiateWithFlags", CUgraphExec *, CUgraph, unsigned long long)
#define cuGraphLaunch RT_FIND("cuGraphLaunch", CUgraphExec, CUstream)
#define cuGraphExecDestroy RT_FIND("cuGraphExecDestroy", CUgraphExec)
#define cuEventCreate RT_FIND("cuEventCreate", CUevent *, unsigned)
#define cuEventRecord RT_FIND("cuEventRecord", CUevent, CUstream)
#define cuEventElapsedTime RT_FIND("cuEventElapsedTime", float *, CUevent, CUevent)
#define cuEventDestroy RT_FIND("cuEventDestroy_v2", CUevent)
