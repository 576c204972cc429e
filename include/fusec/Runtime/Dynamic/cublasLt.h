/* The part of cuBLASLt's interface that the runtime uses, declared as cuda.h beside it is. */
#pragma once

#include "cuda.h"

#include <stdint.h>

typedef int cudaDataType, cublasComputeType_t, cublasLtMatmulPreferenceAttributes_t;
typedef CUstream cudaStream_t;
typedef struct cublasLtContext *cublasLtHandle_t;

/* Room for any descriptor. The library is told its size, and asks only for enough. */
typedef struct RtDescriptor {
  uint64_t data[64];
} cublasLtMatmulDescOpaque_t, cublasLtMatrixLayoutOpaque_t, cublasLtMatmulPreferenceOpaque_t;
typedef struct RtDescriptor *cublasLtMatmulDesc_t, *cublasLtMatrixLayout_t,
    *cublasLtMatmulPreference_t;

typedef struct cublasLtMatmulAlgo_t {
  uint64_t data[8];
} cublasLtMatmulAlgo_t;

typedef struct cublasLtMatmulHeuristicResult_t {
  cublasLtMatmulAlgo_t algo;
  size_t workspaceSize;
  int state;
  float wavesCount;
  int reserved[4];
} cublasLtMatmulHeuristicResult_t;

enum {
  CUDA_R_32F = 0,
  CUDA_R_64F = 1,
  CUDA_R_16F = 2,
  CUDA_R_16BF = 14,
  CUBLAS_STATUS_SUCCESS = 0,
  CUBLAS_OP_N = 0,
  CUBLAS_OP_T = 1,
  CUBLAS_COMPUTE_32F = 68,
  CUBLAS_COMPUTE_64F = 70,
  CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
  CUBLASLT_EPILOGUE_BIAS = 4,
  CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2,
  CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT = 5,
  CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 6,
  CUBLASLT_MATMUL_DESC_TRANSA = 3,
  CUBLASLT_MATMUL_DESC_TRANSB = 4,
  CUBLASLT_MATMUL_DESC_EPILOGUE = 7,
  CUBLASLT_MATMUL_DESC_BIAS_POINTER = 8,
  CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1,
  CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 3,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES = 6,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES = 7,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES = 8,
};

#define RT_SETTER(name) RT_FIND(name, struct RtDescriptor *, int, const void *, size_t)

#define cublasLtCreate RT_FIND("cublasLtCreate", cublasLtHandle_t *)
#define cublasLtDestroy RT_FIND("cublasLtDestroy", cublasLtHandle_t)
#define cublasLtMatrixLayoutSetAttribute RT_SETTER("cublasLtMatrixLayoutSetAttribute")
#define cublasLtMatmulDescSetAttribute RT_SETTER("cublasLtMatmulDescSetAttribute")
#define cublasLtMatmulPreferenceSetAttribute RT_SETTER("cublasLtMatmulPreferenceSetAttribute")
#define cublasLtMatrixLayoutInit(layout, ...)                                                      \
  RT_FIND("cublasLtMatrixLayoutInit_internal", void *, size_t, int, uint64_t, uint64_t, int64_t)   \
  (layout, sizeof *(layout), __VA_ARGS__)
#define cublasLtMatmulDescInit(operation, ...)                                                     \
  RT_FIND("cublasLtMatmulDescInit_internal", void *, size_t, int, int)                             \
  (operation, sizeof *(operation), __VA_ARGS__)
#define cublasLtMatmulPreferenceInit(wish)                                                         \
  RT_FIND("cublasLtMatmulPreferenceInit_internal", void *, size_t)(wish, sizeof *(wish))
#define cublasLtMatmulAlgoGetHeuristic                                                             \
  RT_FIND("cublasLtMatmulAlgoGetHeuristic", cublasLtHandle_t, void *, void *, void *, void *,      \
          void *, void *, int, cublasLtMatmulHeuristicResult_t *, int *)
#define cublasLtMatmul                                                                             \
  RT_FIND("cublasLtMatmul", cublasLtHandle_t, void *, const void *, const void *, void *,          \
          const void *, void *, const void *, const void *, void *, void *, void *,                \
          const cublasLtMatmulAlgo_t *, void *, size_t, cudaStream_t)
