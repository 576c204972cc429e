// The pass from nests to a launch plan.
#include "fusec/Schedule/Schedule.h"

#include "Group.h"
#include "Pack.h"
#include "PlanCache.h"
#include "Slabs.h"
#include "Stretches.h"
#include "Templates/Templates.h"
#include "Workspace.h"

#include "fusec/Fusion/Hazards.h"

#include <algorithm>

namespace fusec {
namespace {

/// Some nests, by number, and the steps that run them.
struct Piece {
  std::vector<int> nests;
  Steps steps;
  std::optional<JoinedNest> joined;
};

class Scheduler {
public:
  Scheduler(const NestProgram &program, Planner &planner)
      : program(program), planner(planner), cache(planner.buffers),
        readers(program.tensors.size()) {
    for (int number = 0; number < std::ssize(program.nests); ++number) {
      stages[program.nests[number].stage].push_back(number);
      for (int tensor : tensorsRead(program.nests[number], program.tensors))
        ++readers[tensor];
    }
  }

  /// Goes on from the start of `firstStage`, which has no loop left to open.
  std::vector<Piece> planStages(int firstStage, int lastStage) {
    std::vector<Piece> pieces;
    for (int stage = firstStage; stage <= lastStage; ++stage) {
      auto loop = std::ranges::find(program.loops, stage, &NestLoop::firstStage);
      if (stage == firstStage || loop == program.loops.end()) {
        planStage(stages[stage], pieces);
        continue;
      }
      pieces.push_back(planLoop(*loop));
      stage = loop->lastStage;
    }
    return pieces;
  }

private:
  Piece planLoop(const NestLoop &loop) {
    std::vector<int> nests;
    While step{planner.buffers.of(loop.flag)};
    for (Piece &piece : planStages(loop.firstStage, loop.lastStage)) {
      std::ranges::copy(piece.nests, std::back_inserter(nests));
      std::ranges::move(piece.steps, std::back_inserter(step.steps));
    }
    return {std::move(nests), {std::move(step)}};
  }

  std::vector<Nest> pick(std::span<const int> numbers) const {
    std::vector<Nest> nests;
    for (int number : numbers)
      nests.push_back(withExchangesInOnePoint(program.nests[number], program.tensors));
    return nests;
  }

  static std::vector<int> among(std::span<const int> numbers, std::vector<int> places) {
    for (int &place : places)
      place = numbers[place];
    return places;
  }

  Steps planTogether(const Stretch &stretch, const std::vector<Nest> &nests) {
    Offers offers(planner);
    if (stretch.followsPartialSort) {
      offerPartialSorts(nests[0], std::span(nests).subspan(1), offers);
      return std::move(offers).finish();
    }
    if (!stretch.attention)
      return planInSlabs(nests, planner);
    offerAttention(*stretch.attention, offers);
    offers.add("scores in memory", {}, 1, [&] {
      // Short rows get here only with few queries, where the keys outweigh the scores.
      const Purpose purpose{.shortestRow = 1024};
      if (stretch.isInSlabs)
        return planInSlabs(nests, planner, purpose);
      Steps steps;
      for (const Nest &nest : nests)
        std::ranges::move(planner.plan(nest, purpose), std::back_inserter(steps));
      return steps;
    });
    return std::move(offers).finish();
  }

  void planStage(std::span<const int> numbers, std::vector<Piece> &pieces) {
    for (const Stretch &stretch : divideIntoStretches(pick(numbers), readers, planner)) {
      std::vector<int> nests = among(numbers, stretch.nests);
      // Each way of planning nests together has a bit.
      if (const int method = stretch.isInSlabs + 2 * stretch.attention.has_value() +
                             4 * stretch.followsPartialSort) {
        const std::vector<Nest> picked = pick(nests);
        pieces.push_back(
            {nests, cache.get(method, picked, [&] { return planTogether(stretch, picked); })});
        if (stretch.attention)
          pieces.back().joined = {stretch.attention->nest, fusedAttentionLabel};
        continue;
      }
      for (const std::vector<int> &places : groupIntoLaunches(pick(nests), planner.buffers)) {
        std::vector<int> group = among(nests, places);
        const std::vector<Nest> picked = pick(group);
        pieces.push_back({group, cache.get(0, picked, [&] { return planGroup(picked, planner); })});
      }
    }
  }

  const NestProgram &program;
  Planner &planner;
  PlanCache cache;
  std::map<int, std::vector<int>> stages;
  std::vector<int> readers; ///< How many nests read each tensor.
};

} // namespace

Schedule schedule(const NestProgram &program, const Target &target, const Options &options) {
  Schedule result{{.interface = program.interface, .target = target}};
  Plan &plan = result.plan;
  Planner planner(program, plan, options);
  for (Piece &piece : Scheduler(program, planner).planStages(0, program.lastStage())) {
    result.groups.push_back(
        {std::move(piece.nests), plan.steps.size(), piece.steps.size(), std::move(piece.joined)});
    std::ranges::move(piece.steps, std::back_inserter(plan.steps));
  }
  planWorkspace(plan);
  return result;
}

} // namespace fusec
