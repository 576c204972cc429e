/* To cuBLASLt, whose columns are contiguous, each matrix is its transpose, so `right` is its A and
 * `left` its B. Descriptors live on the stack, so a launch allocates nothing and shares nothing. */
#include "CublasLt.h"

#include <cublasLt.h>
#include <string.h>

typedef struct Descriptors {
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t a, b, d;
} Descriptors;

RT_API int rtOpenLibrary(RtModule *module) {
  cublasLtHandle_t handle = NULL;
  if (cublasLtCreate(&handle))
    return RtErrorLibrary;
  module->library = handle;
  return RtSuccess;
}

RT_API void rtCloseLibrary(RtModule *module) { cublasLtDestroy((cublasLtHandle_t)module->library); }

static cudaDataType libraryType(int64_t type) {
  if (type == RtF16 || type == RtBF16)
    return type == RtF16 ? CUDA_R_16F : CUDA_R_16BF;
  return type == RtF32 ? CUDA_R_32F : CUDA_R_64F;
}

/* The functions named `describe` give 1 for success. */
static int describeMatrix(cublasLtMatrixLayout_t layout, const RtOperand *matrix, int64_t type,
                          int32_t batch, int64_t height, int64_t width) {
  return !cublasLtMatrixLayoutInit(
             layout, libraryType(type), (uint64_t)(matrix->isTransposed ? height : width),
             (uint64_t)(matrix->isTransposed ? width : height), matrix->leading) &&
         !cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch,
                                           sizeof batch) &&
         !cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                           &matrix->batchStride, sizeof matrix->batchStride);
}

static int describeOperation(cublasLtMatmulDesc_t operation, const RtMatmul *matmul) {
  const int32_t opA = matmul->right.isTransposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  const int32_t opB = matmul->left.isTransposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  const uint32_t epilogue = CUBLASLT_EPILOGUE_BIAS;
  const int isDouble = matmul->type == RtF64;
  const cublasComputeType_t single =
      matmul->allowsTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  if (cublasLtMatmulDescInit(operation, isDouble ? CUBLAS_COMPUTE_64F : single,
                             isDouble ? CUDA_R_64F : CUDA_R_32F) ||
      cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &opA, sizeof opA) ||
      cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSB, &opB, sizeof opB))
    return 0;
  return !matmul->bias ||
         (!cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue,
                                          sizeof epilogue) &&
          !cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                          &matmul->bias, sizeof matmul->bias));
}

static int describeProduct(Descriptors *to, const RtMatmul *m) {
  const int32_t batch = (int32_t)m->batch;
  return describeOperation(&to->operation, m) &&
         describeMatrix(&to->a, &m->right, m->type, batch, m->depth, m->columns) &&
         describeMatrix(&to->b, &m->left, m->type, batch, m->rows, m->depth) &&
         describeMatrix(&to->d, &m->result, m->resultType, batch, m->rows, m->columns);
}

/* The largest power of two, up to 256, that divides `bits`. */
static uint32_t alignmentOf(uint64_t bits) {
  bits |= RtAlignmentBytes;
  return (uint32_t)(bits & (0 - bits));
}

/* Tells the alignment that every matrix of the batch has, and `other` too. */
static int describeAlignment(cublasLtMatmulPreference_t wish,
                             cublasLtMatmulPreferenceAttributes_t attribute,
                             const RtOperand *matrix, int64_t type, uint64_t other) {
  const uint64_t elementBytes = type == RtF64 ? 8 : type == RtF32 ? 4 : 2;
  const uint32_t bytes =
      alignmentOf(matrix->address | other | (uint64_t)matrix->batchStride * elementBytes);
  return !cublasLtMatmulPreferenceSetAttribute(wish, attribute, &bytes, sizeof bytes);
}

static int describePreference(cublasLtMatmulPreference_t wish, const RtMatmul *m) {
  /* Other schemes would round partial sums to the result's type. */
  const uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  return !cublasLtMatmulPreferenceInit(wish) &&
         !cublasLtMatmulPreferenceSetAttribute(wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                               &m->scratchBytes, sizeof m->scratchBytes) &&
         !cublasLtMatmulPreferenceSetAttribute(wish, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                               &schemes, sizeof schemes) &&
         describeAlignment(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, &m->right, m->type,
                           0) &&
         describeAlignment(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, &m->left, m->type,
                           0) &&
         describeAlignment(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, &m->result,
                           m->resultType, 0) &&
         /* A bias has no attribute of its own. PyTorch also gives its alignment as D's. */
         describeAlignment(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, &m->result,
                           m->resultType, m->bias);
}

static void askForAlgorithm(RtCall *call, const RtMatmul *matmul, RtAlgorithm *algorithm) {
  Descriptors of;
  cublasLtMatmulPreferenceOpaque_t wish;
  cublasLtMatmulHeuristicResult_t found;
  int count = 0;
  algorithm->exists =
      describeProduct(&of, matmul) && describePreference(&wish, matmul) &&
      !cublasLtMatmulAlgoGetHeuristic((cublasLtHandle_t)call->module->library, &of.operation, &of.a,
                                      &of.b, &of.d, &of.d, &wish, 1, &found, &count) &&
      count > 0 && found.state == CUBLAS_STATUS_SUCCESS;
  if (algorithm->exists)
    memcpy(algorithm->choice, &found.algo, sizeof algorithm->choice);
}

/* Of an address, only its alignment bears on the answer. */
static const RtAlgorithm *findAlgorithm(RtCall *call, const RtMatmul *matmul) {
  RtMatmul key = *matmul;
  key.left.address = alignmentOf(key.left.address);
  key.right.address = alignmentOf(key.right.address);
  key.result.address = alignmentOf(key.result.address);
  key.bias = key.bias ? alignmentOf(key.bias) : 0;
  key.scratch = 0;
  for (int i = 0; i < call->algorithmCount && i < RtCachedAlgorithms; ++i)
    if (memcmp(&call->algorithms[i].key, &key, sizeof key) == 0)
      return &call->algorithms[i];
  RtAlgorithm *algorithm = &call->algorithms[call->algorithmCount++ % RtCachedAlgorithms];
  algorithm->key = key;
  askForAlgorithm(call, matmul, algorithm);
  return algorithm;
}

RT_API int rtHasAlgorithm(RtCall *call, const RtMatmul *matmul) {
  return (int)findAlgorithm(call, matmul)->exists;
}

RT_API int rtMultiply(RtCall *call, const RtProduct *product, const RtMatmul *matmul) {
  const float floats[2] = {1, 0};
  const double doubles[2] = {1, 0};
  const int isDouble = product->type == RtF64;
  const void *one = isDouble ? (const void *)&doubles[0] : (const void *)&floats[0];
  const void *zero = isDouble ? (const void *)&doubles[1] : (const void *)&floats[1];
  void *result = (void *)(uintptr_t)matmul->result.address;
  const RtAlgorithm *algorithm = findAlgorithm(call, matmul);
  cublasLtMatmulAlgo_t choice;
  Descriptors of;
  if (!algorithm->exists || !describeProduct(&of, matmul))
    return RtErrorLibrary;
  memcpy(&choice, algorithm->choice, sizeof choice);
  return cublasLtMatmul((cublasLtHandle_t)call->module->library, &of.operation, one,
                        (const void *)(uintptr_t)matmul->right.address, &of.a,
                        (const void *)(uintptr_t)matmul->left.address, &of.b, zero, result, &of.d,
                        result, &of.d, &choice, (void *)(uintptr_t)matmul->scratch,
                        (size_t)matmul->scratchBytes, (cudaStream_t)call->stream)
             ? RtErrorLibrary
             : RtSuccess;
}
