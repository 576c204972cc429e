// The pass from nests to a launch plan.
#include "fusec/Schedule/Schedule.h"

#include "Pack.h"
#include "Workspace.h"

#include <algorithm>

namespace fusec {

Schedule schedule(const NestProgram &program, const Target &target, const Options &options) {
  Schedule result{{.interface = program.interface, .target = target}};
  Plan &plan = result.plan;
  Planner planner(program, plan, options);
  for (std::vector<int> &group : groupIntoLaunches(program)) {
    std::vector<Nest> nests;
    for (int nest : group)
      nests.push_back(program.nests[nest]);
    Steps steps = nests.size() == 1 ? planner.plan(nests[0]) : planPacked(nests, planner);
    result.groups.push_back({std::move(group), plan.steps.size(), steps.size()});
    std::ranges::move(steps, std::back_inserter(plan.steps));
  }
  planWorkspace(plan);
  return result;
}

} // namespace fusec
