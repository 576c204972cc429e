// The part of cuBLASLt that fusec-run uses, loaded at run time as the driver is.
#pragma once

#include "CudaDriver.h"
#include "fusec/Kernel/PlanWalker.h"

namespace fusec::cuda {

/// Makes the calls that a stub makes. It belongs to the context that is current at its creation.
class CublasLt {
public:
  /// Throws an `Error` if the library is missing.
  CublasLt();
  CublasLt(const CublasLt &) = delete;
  CublasLt &operator=(const CublasLt &) = delete;

  bool hasAlgorithm(const ResolvedProduct &product) const;
  void enqueue(const ResolvedProduct &product, Stream stream) const;

private:
  using Handle = std::shared_ptr<void>;
  struct Algorithm;

  template <typename... Args> Status attempt(const std::string &name, Args... args) const;
  template <typename... Args> void call(const std::string &name, Args... args) const;
  /// Calls `cublasLt<kind>Create`. The result calls `cublasLt<kind>Destroy` in the end.
  template <typename... Args> Handle create(const std::string &kind, Args... args) const;
  template <typename T>
  void set(const std::string &kind, const Handle &object, int attribute, T value) const;

  Handle describeMatrix(const ResolvedMatrix &matrix, int64_t batch) const;
  Handle describeOperation(const ResolvedProduct &product) const;
  Handle describePreference(const ResolvedProduct &product) const;
  std::optional<Algorithm> findAlgorithm(const ResolvedProduct &product) const;

  void *library;
  Handle context;
};

} // namespace fusec::cuda
