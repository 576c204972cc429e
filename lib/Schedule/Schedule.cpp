// The pass from nests to a launch plan.
#include "fusec/Schedule/Schedule.h"

#include "Group.h"
#include "Pack.h"
#include "Slabs.h"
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
  auto pick = [&](const std::vector<int> &numbers) {
    std::vector<Nest> nests;
    for (int number : numbers)
      nests.push_back(all[number]);
    return nests;
  };
  auto append = [&](std::vector<int> nests, Steps steps) {
    result.groups.push_back({std::move(nests), plan.steps.size(), steps.size()});
    std::ranges::move(steps, std::back_inserter(plan.steps));
  };

  for (const Stretch &stretch : divideIntoStretches(all, planner)) {
    if (stretch.isInSlabs) {
      append(stretch.nests, planInSlabs(pick(stretch.nests), planner));
      continue;
    }
    for (std::vector<int> &group : groupIntoLaunches(pick(stretch.nests), planner.buffers)) {
      for (int &nest : group)
        nest = stretch.nests[nest];
      append(group, planGroup(pick(group), planner));
    }
  }
  planWorkspace(plan);
  return result;
}

} // namespace fusec
