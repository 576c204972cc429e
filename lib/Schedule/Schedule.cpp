// The pass from nests to a launch plan.
#include "fusec/Schedule/Schedule.h"

#include "Attention/MaskSummary.h"
#include "Attention/Offer.h"
#include "Group.h"
#include "Matmul/Offer.h"
#include "Pack.h"
#include "PlanCache.h"
#include "Prefetch.h"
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
  std::optional<Nest> joined;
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
      if (auto call = std::ranges::find(program.calls, stage, &NestCall::stage);
          call != program.calls.end())
        pieces.push_back(
            {{}, {HostCall{call->callee, describe(call->operands), describe(call->results)}}});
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
  std::vector<HostCall::Operand> describe(std::span<const int> tensors) {
    std::vector<HostCall::Operand> operands;
    for (int tensor : tensors)
      operands.push_back({planner.buffers.of(tensor), program.tensors[tensor].type,
                          program.tensors[tensor].shape});
    return operands;
  }

  Piece planLoop(const NestLoop &loop) {
    std::vector<int> nests;
    Steps steps;
    for (Piece &piece : planStages(loop.firstStage, loop.lastStage)) {
      std::ranges::copy(piece.nests, std::back_inserter(nests));
      std::ranges::move(piece.steps, std::back_inserter(steps));
    }
    if (loop.flag < 0)
      return {std::move(nests), {Repeat{loop.counter, loop.count, std::move(steps)}}};
    return {std::move(nests), {While{planner.buffers.of(loop.flag), std::move(steps)}}};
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

  Steps planTogether(Stretch::Kind kind, const std::vector<Nest> &nests) {
    if (kind == Stretch::Kind::FactorSums)
      return hasContraction(nests[0]) ? planWithFactorSums(nests[0], nests[1], planner)
                                      : planWithFactorSums(nests[1], nests[0], planner);
    if (kind == Stretch::Kind::SplitProduct)
      return planWithReader(nests[0], nests[1], planner);
    if (kind == Stretch::Kind::InSlabs)
      return planInSlabs(nests, planner);
    Offers offers(planner);
    offerPartialSorts(nests[0], std::span(nests).subspan(1), offers);
    return std::move(offers).finish();
  }

  Piece planJoined(const std::vector<int> &numbers, std::span<const Attention> attentions,
                   MaskSummaries &summaries) {
    Piece piece{.nests = numbers, .joined = attentions[0].nest};
    // The cache tells the kernels apart by their methods, which no other way of planning has.
    int method = 0;
    for (const Attention &attention : attentions) {
      if (method < 0)
        std::ranges::copy(attention.nest.sinks, std::back_inserter(piece.joined.value().sinks));
      std::vector<Nest> nests = pick(numbers);
      const std::optional<MaskSummaries::Use> use = summaries.summarize(attention);
      if (use)
        nests.push_back(use->summary);
      if (use && use->isNew)
        std::ranges::move(planner.plan(use->summary, {.shortestRow = 1024}),
                          std::back_inserter(piece.steps));
      auto plan = [&] {
        return planAttention(attention, use ? use->attention : attention, planner);
      };
      std::ranges::move(cache.get(--method, nests, plan), std::back_inserter(piece.steps));
    }
    return piece;
  }

  void planStage(std::span<const int> stage, std::vector<Piece> &pieces) {
    const std::vector<int> numbers = among(stage, orderAroundGradients(pick(stage), planner));
    MaskSummaries summaries(planner.buffers);
    for (const Stretch &stretch : divideIntoStretches(pick(numbers), readers, planner)) {
      std::vector<int> nests = among(numbers, stretch.nests);
      if (!stretch.attentions.empty()) {
        pieces.push_back(planJoined(nests, stretch.attentions, summaries));
        continue;
      }
      if (const int method = static_cast<int>(stretch.kind)) {
        const std::vector<Nest> picked = pick(nests);
        Steps steps = cache.get(method, picked, [&] { return planTogether(stretch.kind, picked); });
        if (stretch.kind == Stretch::Kind::SplitProduct && steps.size() > 1) {
          pieces.push_back({{nests[0]}, {steps[0]}});
          pieces.push_back({{nests[1]}, {steps.begin() + 1, steps.end()}});
        } else {
          pieces.push_back({nests, std::move(steps)});
        }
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
  prefetchWeights(result, program, planner.buffers, options.prefetchBytes);
  planWorkspace(plan);
  return result;
}

} // namespace fusec
