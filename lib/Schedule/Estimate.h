// What a part of the plan does when every symbol has its hint, and roughly how long that takes.
#pragma once

#include "fusec/Schedule/Schedule.h"

namespace fusec {

struct Estimate {
  double launches = 0; ///< Of kernels and library calls. A `while` loop counts as one round.
  double bytes = 0;    ///< Of each tensor that a nest touches, once.
  double flops = 0;
  double microseconds = 0;

  Estimate &operator+=(const Estimate &other);
};

const Variant &variantAtHints(const Choice &choice);

/// The group's nests, or the one that they are joined into.
std::vector<const Nest *> nestsOf(const NestProgram &program, const ScheduledGroup &group);

Estimate estimate(const NestProgram &program, const Plan &plan, const ScheduledGroup &group);

} // namespace fusec
