// The pass from nests to a launch plan.
#include "fusec/Schedule/Schedule.h"

#include "Group.h"
#include "Pack.h"
#include "Workspace.h"

#include "fusec/Fusion/Hazards.h"

#include <algorithm>

namespace fusec {

Schedule schedule(const NestProgram &program, const Target &target, const Options &options) {
  Schedule result{{.interface = program.interface, .target = target}};
  Plan &plan = result.plan;
  Planner planner(program, plan, options);
  std::vector<Nest> all;
  for (const Nest &nest : program.nests)
    all.push_back(withExchangesInOnePoint(nest, program.tensors));
  for (std::vector<int> &group : groupIntoLaunches(all, planner.buffers)) {
    std::vector<Nest> nests;
    for (int nest : group)
      nests.push_back(std::move(all[nest]));
    Steps steps = planGroup(nests, planner);
    result.groups.push_back({std::move(group), plan.steps.size(), steps.size()});
    std::ranges::move(steps, std::back_inserter(plan.steps));
  }
  planWorkspace(plan);
  return result;
}

} // namespace fusec
