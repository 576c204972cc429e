// All that one graph's file compiles to, for one architecture.
#pragma once

#include "fusec/Graph/Weights.h"
#include "fusec/Kernel/Plan.h"

namespace fusec {

/// Kernels of one name are the same kernel, whichever plans hold them.
struct Module {
  std::vector<Plan> entries;           ///< Never empty.
  std::vector<Plan> preparations;      ///< Those that `weights` names.
  std::optional<WeightLayout> weights; ///< If the graph declares any.

  const std::string &name() const { return entries.front().interface.name; }
  const Target &target() const { return entries.front().target; }
  /// The entries, then the preparations.
  std::vector<const Plan *> plans() const;
  /// Each once, in the order of the plans.
  std::vector<const Kernel *> kernels() const;
  bool callsLibrary() const;
  bool callsExterns() const;
  bool callsNccl() const;
};

/// Names the kernels of all plans, so that equal ones are compiled once.
void linkKernels(Module &module);

std::string toString(const Module &module);
void verify(const Module &module);

} // namespace fusec
