// Follows a launch plan for one call, as the C stub does.
#pragma once

#include "fusec/Kernel/Plan.h"

namespace fusec {

/// Throws an `Error` unless each symbol has a value within its constraints and each requirement
/// holds.
void checkSymbols(const Interface &interface, const SymbolValues &symbols);

struct ResolvedMatrix {
  BufferRef buffer;
  uint64_t address = 0;
  DType type = DType::F32;
  int64_t height = 0, width = 0, leading = 0, batchStride = 0;
  bool isTransposed = false;

  int64_t lineLength() const { return isTransposed ? height : width; }
  int64_t lineCount() const { return isTransposed ? width : height; }
};

struct ResolvedProduct {
  const MatrixProduct *call = nullptr;
  int64_t batch = 0;
  ResolvedMatrix left, right, result;
  std::optional<ResolvedMatrix> bias;
  uint64_t scratch = 0, scratchBytes = 0;
};

/// Everything that a plan's decisions and arguments depend on.
struct PlanInputs {
  SymbolValues symbols;              ///< With the integer host scalars and `smCountName`.
  std::vector<uint64_t> addresses;   ///< One for each buffer of the plan.
  std::vector<bool> runnableKernels; ///< One for each kernel of the plan.
  /// The bits of the argument: an f64's, or an integer's.
  std::function<uint64_t(const HostValue &)> hostValue;
  /// Whether the library has an algorithm for the product.
  std::function<bool(const ResolvedProduct &)> canMultiply;
};

/// Variants to take wherever they are legal, preferred or not. They point into the plan.
using ForcedVariants = std::map<const Choice *, const Variant *>;

struct ResolvedLaunch {
  const Launch *launch = nullptr;
  int64_t blocks = 0; ///< Never 0.
  int sharedBytes = 0;
  std::vector<uint64_t> arguments; ///< Bits, to be truncated to the parameters' types.
};

/// A `While`, whose body is the `length` steps that follow.
struct ResolvedLoop {
  BufferRef flag;
  size_t length = 0;
};

using ResolvedStep = std::variant<ResolvedLaunch, ResolvedProduct, ResolvedLoop>;

struct ResolvedPlan {
  std::vector<ResolvedStep> launches;
  std::vector<const Variant *> variants; ///< Those taken, each once, in the order of first use.
};

ResolvedPlan resolve(const Plan &plan, const PlanInputs &inputs, const ForcedVariants &forced = {});

/// Runs that between them take every legal variant of every choice. The first forces nothing.
std::vector<ForcedVariants> coverVariants(const Plan &plan, const PlanInputs &inputs);

} // namespace fusec
