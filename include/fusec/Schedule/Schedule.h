// From fused loop nests to kernels and the plan that launches them.
#pragma once

#include "fusec/Fusion/Nest.h"
#include "fusec/Kernel/Plan.h"
#include "fusec/Support/Options.h"

namespace fusec {

/// The plan's top-level steps that run some nests.
struct ScheduledGroup {
  std::vector<int> nests;
  size_t firstStep = 0;
  size_t stepCount = 0;
  /// The nests as one, if the tensors in between are never stored.
  std::optional<Nest> joined;
};

struct Schedule {
  Plan plan;
  std::vector<ScheduledGroup> groups;
};

Schedule schedule(const NestProgram &program, const Target &target, const Options &options);

/// The report of `--explain`. `resources` describes assembled kernels, by name; it may be empty.
std::string explain(const NestProgram &program, const Schedule &schedule,
                    const std::map<std::string, std::string> &resources);

} // namespace fusec
