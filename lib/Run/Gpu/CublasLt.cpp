// To cuBLASLt, whose columns are contiguous, each matrix is its transpose: `right` is its A.
#include "CublasLt.h"

#include "fusec/Support/Error.h"

#include <array>
#include <bit>
#include <dlfcn.h>

namespace fusec::cuda {
namespace {

// The numbers of cublasLt.h.
enum LayoutAttribute : int { BatchCount = 5, BatchStride = 6 };
enum OperationAttribute : int { TransposesA = 3, TransposesB = 4, Epilogue = 7, BiasPointer = 8 };
enum PreferenceAttribute : int { ScratchBytes = 1, ReductionSchemes = 3, AlignmentOfA = 5 };
enum ComputeType : int { ComputeF32 = 68, ComputeF64 = 70, ComputeTf32 = 77 };
constexpr uint32_t addsBias = 4, reducesInComputeType = 2;

int dataType(DType type) {
  switch (type) {
  case DType::F32: return 0;
  case DType::F64: return 1;
  case DType::F16: return 2;
  case DType::BF16: return 14;
  default: bug("cuBLASLt is given {}", toString(type));
  }
}

void *openLibrary() {
  for (const char *name : {"libcublasLt.so.13", "libcublasLt.so.12"})
    if (void *library = dlopen(name, RTLD_NOW))
      return library;
  fail({}, "cannot load cuBLASLt, which --no-libraries does without: {}", dlerror());
}

} // namespace

struct CublasLt::Algorithm {
  Handle operation, a, b, d;
  struct {
    std::array<uint64_t, 8> choice;
    size_t scratchBytes;
    Status state;
    float waves;
    std::array<int, 4> reserved;
  } found{};
};

template <typename... Args> Status CublasLt::attempt(const std::string &name, Args... args) const {
  void *function = dlsym(library, ("cublasLt" + name).c_str());
  if (!function)
    fail({}, "cuBLASLt is too old: it lacks cublasLt{}", name);
  return reinterpret_cast<Status (*)(Args...)>(function)(args...);
}

template <typename... Args> void CublasLt::call(const std::string &name, Args... args) const {
  if (Status status = attempt(name, args...))
    fail({}, "cublasLt{} failed with status {}", name, status);
}

template <typename... Args>
CublasLt::Handle CublasLt::create(const std::string &kind, Args... args) const {
  void *object = nullptr;
  call(kind + "Create", &object, args...);
  return {object, [this, kind](void *created) { attempt(kind + "Destroy", created); }};
}

template <typename T>
void CublasLt::set(const std::string &kind, const Handle &object, int attribute, T value) const {
  call(kind + "SetAttribute", object.get(), attribute, &value, sizeof value);
}

CublasLt::CublasLt() : library(openLibrary()), context(create("")) {}

CublasLt::Handle CublasLt::describeMatrix(const ResolvedMatrix &matrix, int64_t batch) const {
  const std::string kind = "MatrixLayout";
  Handle layout =
      create(kind, dataType(matrix.type), matrix.lineLength(), matrix.lineCount(), matrix.leading);
  set(kind, layout, BatchCount, static_cast<int32_t>(batch));
  set(kind, layout, BatchStride, matrix.batchStride);
  return layout;
}

CublasLt::Handle CublasLt::describeOperation(const ResolvedProduct &product) const {
  const std::string kind = "MatmulDesc";
  const bool isDouble = product.call->type == DType::F64;
  const int single = product.call->allowsTf32 ? ComputeTf32 : ComputeF32;
  Handle operation =
      create(kind, isDouble ? ComputeF64 : single, dataType(isDouble ? DType::F64 : DType::F32));
  set(kind, operation, TransposesA, int32_t{product.right.isTransposed});
  set(kind, operation, TransposesB, int32_t{product.left.isTransposed});
  if (product.bias) {
    set(kind, operation, Epilogue, addsBias);
    set(kind, operation, BiasPointer, product.bias->address);
  }
  return operation;
}

CublasLt::Handle CublasLt::describePreference(const ResolvedProduct &product) const {
  const std::string kind = "MatmulPreference";
  Handle preference = create(kind);
  set(kind, preference, ScratchBytes, product.scratchBytes);
  set(kind, preference, ReductionSchemes, reducesInComputeType);
  int attribute = AlignmentOfA;           // Those of B, C and D follow.
  ResolvedMatrix biased = product.result; // A bias has no attribute of its own.
  biased.address |= product.bias ? product.bias->address : 0;
  for (const ResolvedMatrix &matrix : {product.right, product.left, product.result, biased}) {
    const uint64_t bits = matrix.address | matrix.batchStride * byteSize(matrix.type) | 256;
    set(kind, preference, attribute++, uint32_t{1} << std::countr_zero(bits));
  }
  return preference;
}

std::optional<CublasLt::Algorithm> CublasLt::findAlgorithm(const ResolvedProduct &product) const {
  Algorithm algorithm{describeOperation(product), describeMatrix(product.right, product.batch),
                      describeMatrix(product.left, product.batch),
                      describeMatrix(product.result, product.batch)};
  auto &[operation, a, b, d, found] = algorithm;
  int count = 0;
  const Status status =
      attempt("MatmulAlgoGetHeuristic", context.get(), operation.get(), a.get(), b.get(), d.get(),
              d.get(), describePreference(product).get(), 1, &found, &count);
  return status == 0 && count > 0 && found.state == 0 ? std::optional(algorithm) : std::nullopt;
}

bool CublasLt::hasAlgorithm(const ResolvedProduct &product) const {
  return findAlgorithm(product).has_value();
}

void CublasLt::enqueue(const ResolvedProduct &product, Stream stream) const {
  const Algorithm algorithm = findAlgorithm(product).value();
  const auto multiply = [&](auto one, auto zero) {
    call("Matmul", context.get(), algorithm.operation.get(), &one, product.right.address,
         algorithm.a.get(), product.left.address, algorithm.b.get(), &zero, product.result.address,
         algorithm.d.get(), product.result.address, algorithm.d.get(), &algorithm.found.choice,
         product.scratch, product.scratchBytes, stream);
  };
  product.call->type == DType::F64 ? multiply(1.0, 0.0) : multiply(1.0F, 0.0F);
}

} // namespace fusec::cuda
