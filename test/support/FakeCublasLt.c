/* A stand-in for cuBLASLt, which multiplies host memory as the descriptors say. */
#include <cublasLt.h>
#include <string.h>

int fakeHasAlgorithms = 1, fakeMultiplyFails, fakeLiveHandles, fakeProducts, fakeComputeType;

struct Layout {
  cudaDataType type;
  int32_t batch;
  int64_t rows, columns, leading, batchStride;
};

struct Operation {
  cublasComputeType_t compute;
  cudaDataType scale;
  int32_t transposesA, transposesB;
  uint32_t epilogue;
  const void *bias;
};

/* The heuristic hands it on to the product as the algorithm. */
struct Preference {
  uint64_t scratchBytes;
  uint32_t schemes, alignments[4];
};

static cublasStatus_t status(int holds) {
  return holds ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

#define SET(field) status(size == sizeof(field) && memcpy(&(field), value, size))

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
  *handle = (cublasLtHandle_t)&fakeLiveHandles;
  return status(++fakeLiveHandles);
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  --fakeLiveHandles;
  return status(handle != NULL);
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, size_t size,
                                                 cudaDataType type, uint64_t rows, uint64_t columns,
                                                 int64_t leading) {
  *(struct Layout *)layout = (struct Layout){type, 1, (int64_t)rows, (int64_t)columns, leading, 0};
  return status(size == sizeof *layout && leading >= (int64_t)rows && rows > 0 && columns > 0);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t opaque,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void *value, size_t size) {
  struct Layout *layout = (struct Layout *)opaque;
  switch (attribute) {
  case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return SET(layout->batch);
  case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return SET(layout->batchStride);
  default: return status(0);
  }
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t operation, size_t size,
                                               cublasComputeType_t compute, cudaDataType scale) {
  *(struct Operation *)operation = (struct Operation){.compute = compute, .scale = scale};
  return status(size == sizeof *operation &&
                scale == (compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F));
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t opaque,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t size) {
  struct Operation *operation = (struct Operation *)opaque;
  switch (attribute) {
  case CUBLASLT_MATMUL_DESC_TRANSA: return SET(operation->transposesA);
  case CUBLASLT_MATMUL_DESC_TRANSB: return SET(operation->transposesB);
  case CUBLASLT_MATMUL_DESC_EPILOGUE: return SET(operation->epilogue);
  case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return SET(operation->bias);
  default: return status(0);
  }
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference,
                                                     size_t size) {
  *(struct Preference *)preference = (struct Preference){.alignments = {256, 256, 256, 256}};
  return status(size == sizeof *preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t opaque,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t size) {
  struct Preference *preference = (struct Preference *)opaque;
  switch (attribute) {
  case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return SET(preference->scratchBytes);
  case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return SET(preference->schemes);
  case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return SET(preference->alignments[0]);
  case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return SET(preference->alignments[1]);
  case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return SET(preference->alignments[2]);
  case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return SET(preference->alignments[3]);
  default: return status(0);
  }
}

/* The layout as the product sees it, after any transposition. */
static struct Layout oriented(cublasLtMatrixLayout_t opaque, int32_t operation) {
  struct Layout layout = *(struct Layout *)opaque, result = layout;
  if (operation == CUBLAS_OP_T) {
    result.rows = layout.columns;
    result.columns = layout.rows;
  }
  return result;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t opaque,
                                              cublasLtMatrixLayout_t layoutA,
                                              cublasLtMatrixLayout_t layoutB,
                                              cublasLtMatrixLayout_t layoutC,
                                              cublasLtMatrixLayout_t layoutD,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t *found, int *count) {
  const struct Operation *operation = (struct Operation *)opaque;
  const struct Layout a = oriented(layoutA, operation->transposesA);
  const struct Layout b = oriented(layoutB, operation->transposesB), d = *(struct Layout *)layoutD;
  memcpy(&found->algo, preference, sizeof(struct Preference));
  found->state = CUBLAS_STATUS_SUCCESS;
  *count = fakeHasAlgorithms;
  return status(handle && wanted == 1 && layoutC == layoutD && a.type == b.type &&
                a.rows == d.rows && a.columns == b.rows && b.columns == d.columns &&
                a.batch == d.batch && b.batch == d.batch);
}

static int64_t position(const struct Layout *layout, int32_t operation, int64_t batch, int64_t row,
                        int64_t column) {
  return batch * layout->batchStride + (operation == CUBLAS_OP_T ? row * layout->leading + column
                                                                 : column * layout->leading + row);
}

static double get(const void *data, cudaDataType type, int64_t at) {
  union {
    uint32_t bits;
    float value;
  } widened = {type == CUDA_R_16BF ? (uint32_t)((const uint16_t *)data)[at] << 16 : 0};
  if (type == CUDA_R_16BF)
    return widened.value;
  return type == CUDA_R_64F ? ((const double *)data)[at] : ((const float *)data)[at];
}

static void set(void *data, cudaDataType type, int64_t at, double value) {
  union {
    float value;
    uint32_t bits;
  } single = {(float)value};
  if (type == CUDA_R_16BF)
    ((uint16_t *)data)[at] = (uint16_t)(single.bits >> 16);
  else if (type == CUDA_R_64F)
    ((double *)data)[at] = value;
  else
    ((float *)data)[at] = single.value;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t opaque,
                              const void *alpha, const void *dataA, cublasLtMatrixLayout_t layoutA,
                              const void *dataB, cublasLtMatrixLayout_t layoutB, const void *beta,
                              const void *dataC, cublasLtMatrixLayout_t layoutC, void *dataD,
                              cublasLtMatrixLayout_t layoutD, const cublasLtMatmulAlgo_t *algorithm,
                              void *scratch, size_t scratchBytes, cudaStream_t stream) {
  const struct Operation *operation = (struct Operation *)opaque;
  const struct Preference *promised = (const struct Preference *)algorithm;
  const struct Layout a = oriented(layoutA, operation->transposesA);
  const struct Layout b = oriented(layoutB, operation->transposesB), d = *(struct Layout *)layoutD;
  const void *pointers[] = {dataA, dataB, dataC, dataD};
  int isValid = handle && stream && layoutC == layoutD && get(beta, operation->scale, 0) == 0 &&
                scratch && (uintptr_t)scratch % 256 == 0 && scratchBytes >= promised->scratchBytes;
  isValid = isValid && (uintptr_t)operation->bias % promised->alignments[3] == 0;
  for (int i = 0; i < 4; ++i)
    isValid = isValid && (uintptr_t)pointers[i] % promised->alignments[i] == 0;
  if (!isValid || fakeMultiplyFails)
    return status(0);

  ++fakeProducts;
  fakeComputeType = operation->compute;
  for (int64_t n = 0; n < d.batch * d.rows * d.columns; ++n) {
    const int64_t i = n % d.rows, j = n / d.rows % d.columns, batch = n / d.rows / d.columns;
    double total = 0;
    for (int64_t k = 0; k < a.columns; ++k)
      total += get(dataA, a.type, position(&a, operation->transposesA, batch, i, k)) *
               get(dataB, b.type, position(&b, operation->transposesB, batch, k, j));
    total *= get(alpha, operation->scale, 0);
    if (operation->epilogue == CUBLASLT_EPILOGUE_BIAS)
      total += get(operation->bias, d.type, i);
    set(dataD, d.type, position(&d, CUBLAS_OP_N, batch, i, j), total);
  }
  return CUBLAS_STATUS_SUCCESS;
}
