// Descriptors live on the stack, so that a launch allocates nothing and shares nothing.
#include "Library.h"

#include "fusec/Support/Error.h"

namespace fusec::host {
namespace {

constexpr std::string_view withoutLibrary = R"(/* This graph needs no cuBLASLt. */
static int open_library($name_module *module) { return (void)module, 0; }
static void close_library($name_module *module) { (void)module; }

)";

constexpr std::string_view withLibrary = R"(#include <cublasLt.h>

static int open_library($name_module *module) {
  return cublasLtCreate(&module->library) ? $NAME_ERROR_LIBRARY : 0;
}

static void close_library($name_module *module) {
  if (module->library) cublasLtDestroy(module->library);
}

/* A batch of matrices whose rows are contiguous, or whose columns are if it is transposed. */
struct matrix {
  uintptr_t address;
  cudaDataType type;
  int64_t element_bytes, leading, batch_stride;
  int32_t is_transposed;
};

/* result = left * right + bias. To cuBLASLt, whose columns are contiguous, each matrix is its
 * transpose, so `right` is its A and `left` its B. */
struct product {
  cublasComputeType_t compute_type;
  int64_t batch, rows, columns, depth;
  struct matrix left, right, result;
  uintptr_t bias, scratch;
  uint64_t scratch_bytes;
};

struct algorithm {
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t a, b, d;
  cublasLtMatmulHeuristicResult_t found;
};

/* The functions below give 1 for success. */
static int describe_matrix(cublasLtMatrixLayout_t layout, const struct matrix *matrix,
                           int32_t batch, int64_t height, int64_t width) {
  return !cublasLtMatrixLayoutInit(layout, matrix->type,
                                   (uint64_t)(matrix->is_transposed ? height : width),
                                   (uint64_t)(matrix->is_transposed ? width : height),
                                   matrix->leading) &&
         !cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch,
                                           sizeof batch) &&
         !cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                           &matrix->batch_stride, sizeof matrix->batch_stride);
}

static int describe_operation(cublasLtMatmulDesc_t operation, const struct product *product) {
  const int32_t op_a = product->right.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  const int32_t op_b = product->left.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  const uint32_t epilogue = CUBLASLT_EPILOGUE_BIAS;
  const void *bias = (const void *)product->bias;
  const int is_double = product->compute_type == CUBLAS_COMPUTE_64F;
  if (cublasLtMatmulDescInit(operation, product->compute_type, is_double ? CUDA_R_64F : CUDA_R_32F) ||
      cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &op_a, sizeof op_a) ||
      cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSB, &op_b, sizeof op_b))
    return 0;
  return !bias || (!cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
                                                   &epilogue, sizeof epilogue) &&
                   !cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                                   &bias, sizeof bias));
}

/* Tells the alignment that every matrix of the batch has, and `other` too. */
static int describe_alignment(cublasLtMatmulPreference_t preference,
                              cublasLtMatmulPreferenceAttributes_t attribute,
                              const struct matrix *matrix, uintptr_t other) {
  const uint32_t bits = (uint32_t)(matrix->address | other) | 256u |
                        (uint32_t)matrix->batch_stride * (uint32_t)matrix->element_bytes;
  const uint32_t bytes = bits & (0u - bits);
  return !cublasLtMatmulPreferenceSetAttribute(preference, attribute, &bytes, sizeof bytes);
}

static int describe_preference(cublasLtMatmulPreference_t wish, const struct product *product) {
  /* Other schemes would round partial sums to the result's type. */
  const uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  return !cublasLtMatmulPreferenceInit(wish) &&
         !cublasLtMatmulPreferenceSetAttribute(wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                               &product->scratch_bytes, sizeof(uint64_t)) &&
         !cublasLtMatmulPreferenceSetAttribute(wish, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                               &schemes, sizeof schemes) &&
         describe_alignment(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, &product->right, 0) &&
         describe_alignment(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, &product->left, 0) &&
         describe_alignment(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, &product->result, 0) &&
         /* A bias has no attribute of its own. PyTorch also gives its alignment as D's. */
         describe_alignment(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, &product->result,
                            product->bias);
}

static int find_algorithm(struct call *call, const struct product *product,
                          struct algorithm *algorithm) {
  const int32_t batch = (int32_t)product->batch;
  cublasLtMatmulPreferenceOpaque_t preference;
  int count = 0;
  return !call->status && describe_operation(&algorithm->operation, product) &&
         describe_matrix(&algorithm->a, &product->right, batch, product->depth, product->columns) &&
         describe_matrix(&algorithm->b, &product->left, batch, product->rows, product->depth) &&
         describe_matrix(&algorithm->d, &product->result, batch, product->rows, product->columns) &&
         describe_preference(&preference, product) &&
         !cublasLtMatmulAlgoGetHeuristic(call->module->library, &algorithm->operation,
                                         &algorithm->a, &algorithm->b, &algorithm->d, &algorithm->d,
                                         &preference, 1, &algorithm->found, &count) &&
         count > 0 && algorithm->found.state == CUBLAS_STATUS_SUCCESS;
}

static void multiply(struct call *call, const struct product *product,
                     struct algorithm *algorithm) {
  const float floats[2] = {1, 0};
  const double doubles[2] = {1, 0};
  const int is_double = product->compute_type == CUBLAS_COMPUTE_64F;
  const void *one = is_double ? (const void *)&doubles[0] : (const void *)&floats[0];
  const void *zero = is_double ? (const void *)&doubles[1] : (const void *)&floats[1];
  void *result = (void *)product->result.address;
  if (call->status || !call->enqueues) return;
  if (cublasLtMatmul(call->module->library, &algorithm->operation, one,
                     (const void *)product->right.address, &algorithm->a,
                     (const void *)product->left.address, &algorithm->b, zero, result, &algorithm->d,
                     result, &algorithm->d, &algorithm->found.algo, (void *)product->scratch,
                     (size_t)product->scratch_bytes, call->stream))
    call->status = $NAME_ERROR_LIBRARY;
}

)";

} // namespace

std::string_view libraryCode(bool isUsed) { return isUsed ? withLibrary : withoutLibrary; }

std::string_view libraryTypeName(DType type) {
  switch (type) {
  case DType::F16: return "CUDA_R_16F";
  case DType::BF16: return "CUDA_R_16BF";
  case DType::F32: return "CUDA_R_32F";
  case DType::F64: return "CUDA_R_64F";
  default: bug("cuBLASLt is given {}", toString(type));
  }
}

} // namespace fusec::host
