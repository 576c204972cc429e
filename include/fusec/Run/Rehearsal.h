// Follows a plan without running anything, and forces the variants that it would pass over.
#pragma once

#include "fusec/Runtime/Runtime.h"

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace fusec {

/// A choice: its stage, and its place in the tables.
using ChoiceId = std::pair<int, RtPlace>;

/// The numbers of variants to take wherever they are legal, preferred or not.
using ForcedVariants = std::map<ChoiceId, int>;

struct Rehearsal {
  /// A legal variant that was passed over, and what to force so as to reach and take it.
  struct Alternative {
    ForcedVariants::value_type variant;
    ForcedVariants path;
  };

  int status = 0;   ///< The runtime's.
  int launches = 0; ///< With library calls. A loop counts as one round.
  int64_t threads = 0;
  std::vector<std::string> labels; ///< Of the variants taken, in the order of their first use.
  std::set<ForcedVariants::value_type> taken;
  std::vector<Alternative> alternatives;
};

/// `rtLaunch` of the first entry.
int launchForcing(const RtModule &module, const void *args, uint64_t workspace, void *stream,
                  const ForcedVariants &forced);

/// Of the addresses, only the alignments matter.
Rehearsal rehearse(const RtModule &module, const void *args, uint64_t workspace,
                   const ForcedVariants &forced);

/// Runs that between them take every legal variant of every choice. The first forces nothing.
std::vector<ForcedVariants>
coverVariants(const std::function<Rehearsal(const ForcedVariants &)> &rehearse);

} // namespace fusec
