// Greedy grouping: each nest in turn joins the earlier one that saves the most time.
#include "fusec/Fusion/Passes.h"

#include "AttentionRegions.h"
#include "Concatenations.h"
#include "Dependences.h"
#include "InPlace.h"
#include "MergeProduct.h"

#include "fusec/Fusion/Form.h"
#include "fusec/Fusion/Matmul.h"
#include "fusec/Fusion/Merge.h"
#include "fusec/Fusion/Slides.h"

#include <algorithm>

namespace fusec {
namespace {

// Past these a kernel compiles slowly and runs out of registers.
constexpr size_t maxFusedOps = 768;
constexpr size_t maxFusedTensors = 48;
/// Keeps the search linear when very many nests read one tensor.
constexpr int nearestSiblings = 4;

/// The merges that a round tries, beside those of the rounds before. A sibling taken early could
/// stand in the way of a larger saving, and a product could take only the first half of a norm.
enum class Round : uint8_t { Producers, Products, Siblings };

std::set<int> streamsOf(const Nest &nest) {
  std::set<int> streams;
  for (const NestOp &op : nest.ops)
    if (const auto *random = op.as<nest::Random>())
      streams.insert(random->stream);
  return streams;
}

class Fuser {
public:
  Fuser(NestProgram &program, const Options &options)
      : program(program), options(options), dependences(program.nests.size()),
        writers(program.tensors.size(), -1), readers(program.tensors.size()),
        times(program.nests.size()), attentionParts(findAttentionParts(program)) {
    for (int nest = 0; nest < nestCount(); ++nest)
      enter(nest);
  }

  void run() {
    for (Round round : {Round::Producers, Round::Products, Round::Siblings}) {
      for (int nest = 0; nest < nestCount(); ++nest) {
        link(nest);
        while (isLive(nest) && mergeBest(nest, round)) {
        }
      }
    }
    std::vector<Nest> nests;
    for (int nest : dependences.order())
      if (isLive(nest))
        nests.push_back(std::move(program.nests[nest]));
    program.nests = std::move(nests);
    for (const auto &[tensor, reason] : reasons)
      if (!readers[tensor].empty())
        program.cuts.push_back({tensor, reason});
  }

private:
  int nestCount() const { return static_cast<int>(program.nests.size()); }
  bool isLive(int nest) const { return !program.nests[nest].sinks.empty(); }
  std::set<int> reads(int nest) const { return tensorsRead(program.nests[nest], program.tensors); }

  void enter(int nest) {
    for (int tensor : reads(nest))
      readers[tensor].insert(nest);
    for (int stream : streamsOf(program.nests[nest]))
      drawers[stream].insert(nest);
    for (const Sink &sink : program.nests[nest].sinks)
      if (sink.isStore())
        writers[sink.tensor] = nest;
    times[nest] = costOf(program.nests[nest], program.tensors).microseconds();
  }

  void leave(int nest) {
    for (int tensor : reads(nest))
      readers[tensor].erase(nest);
    for (int stream : streamsOf(program.nests[nest]))
      drawers[stream].erase(nest);
    program.nests[nest] = {};
  }

  void link(int nest) {
    for (int tensor : reads(nest))
      if (writers[tensor] >= 0)
        dependences.addEdge(writers[tensor], nest);
  }

  /// A sibling could keep such a nest from running a slab at a time.
  bool touchesSlabs(int nest) const {
    std::set<int> tensors = reads(nest);
    for (const Sink &sink : program.nests[nest].sinks)
      if (sink.isStore())
        tensors.insert(sink.tensor);
    return std::ranges::any_of(tensors,
                               [&](int tensor) { return program.tensors[tensor].inSlabs; });
  }

  bool isProduct(int nest) const { return hasContraction(program.nests[nest]); }

  std::set<int> candidates(int nest, Round round) const {
    std::set<int> found = dependences.predecessors(nest);
    if (!options.mergesNests) // Attention is found as a whole, and so is not a merge to judge.
      return attentionParts[nest] && round != Round::Siblings ? found : std::set<int>();
    if (round == Round::Producers && !isProduct(nest) && program.nests[nest].combinedAxes() != 0)
      std::erase_if(found, [&](int other) { return isProduct(other); });
    if (round == Round::Products)
      std::erase_if(found, [&](int other) { return !isProduct(nest) && !isProduct(other); });
    if (round != Round::Siblings || touchesSlabs(nest))
      return found;
    auto addNearest = [&](const std::set<int> &siblings) {
      auto sibling = siblings.find(nest);
      for (int count = 0; count < nearestSiblings && sibling != siblings.begin(); ++count)
        if (!touchesSlabs(*--sibling) && isProduct(*sibling) == isProduct(nest))
          found.insert(*sibling);
    };
    // Many nests that share only a number are better packed, which keeps one copy of their code.
    for (int tensor : reads(nest))
      if (product(program.tensors[tensor].shape) != 1 || readers[tensor].size() <= nearestSiblings)
        addNearest(readers[tensor]);
    for (int stream : streamsOf(program.nests[nest]))
      addNearest(drawers.at(stream));
    return found;
  }

  std::variant<Nest, std::string> tryMerge(int first, int second) const {
    if (dependences.predecessors(first).contains(second))
      std::swap(first, second);
    if (dependences.reachesIndirectly(first, second) ||
        dependences.reachesIndirectly(second, first))
      return "another kernel must run between them";
    const Nest &a = program.nests[first];
    const Nest &b = program.nests[second];
    if (a.stage != b.stage)
      return "a call, or the start or end of a loop, is between them";
    if (a.ops.size() + b.ops.size() > maxFusedOps)
      return "one kernel would be too large";
    auto isWanted = [&](int tensor) {
      return program.tensors[tensor].role != NestTensor::Role::Temporary ||
             readers[tensor].size() > readers[tensor].count(second);
    };
    auto merged = isProduct(first) || isProduct(second)
                      ? mergeWithProduct(a, b, program.tensors, isWanted, options)
                      : merge(a, b, program.tensors, isWanted);
    const auto *nest = std::get_if<Nest>(&merged);
    if (nest && tensorsRead(*nest, program.tensors).size() + nest->sinks.size() > maxFusedTensors)
      return "one kernel would touch too many tensors";
    if (nest && (findSlidingWindow(a) || findSlidingWindow(b)) && !findSlidingWindow(*nest))
      return "a window's nest takes only pointwise work";
    if (nest && !keepsAttention(first, second, *nest))
      return "attention could no longer be one kernel";
    return merged;
  }

  /// What the merger of two nests is in an attention. The scoring can take in pointwise work.
  std::optional<AttentionPart> partOfBoth(int first, int second) const {
    const std::optional<AttentionPart> &a = attentionParts[first], &b = attentionParts[second];
    return !a || (b && b->kind == AttentionPart::Kind::Scoring) ? b : a;
  }

  bool keepsAttention(int first, int second, const Nest &merged) const {
    const std::optional<AttentionPart> part = partOfBoth(first, second);
    if (!part || attentionParts[first] == attentionParts[second])
      return true;
    if (attentionParts[first] != part)
      std::swap(first, second);
    if (attentionParts[second] && (part->kind != AttentionPart::Kind::Scoring ||
                                   attentionParts[second] != AttentionPart{part->region}))
      return false;
    // One gradient of an attention must not wait for another, which the same kernel may sum.
    for (int tensor : reads(second))
      if (const int writer = writers[tensor];
          writer >= 0 && writer != first && attentionParts[writer] &&
          attentionParts[writer]->kind == AttentionPart::Kind::Mixing)
        return false;
    return staysPart(part->kind, program.nests[first], program.nests[second], merged,
                     program.tensors);
  }

  bool mergeBest(int nest, Round round) {
    std::optional<Nest> best;
    int partner = -1;
    double bestGain = 0;
    for (int other : candidates(nest, round)) {
      auto merged = tryMerge(other, nest);
      if (auto *result = std::get_if<Nest>(&merged)) {
        double gain = times[other] + times[nest] - costOf(*result, program.tensors).microseconds();
        if (hasContraction(*result)) // An epilogue overlaps the products of the next tile.
          gain = std::min(times[other], times[nest]);
        if (gain > bestGain) {
          best = std::move(*result);
          partner = other;
          bestGain = gain;
        }
        merged = "recomputing it is estimated to cost more than storing it";
      }
      for (int tensor : reads(nest))
        if (writers[tensor] == other)
          reasons[tensor] = std::get<std::string>(merged);
    }
    if (!best)
      return false;
    best->stage = program.nests[nest].stage;
    attentionParts[nest] = partOfBoth(nest, partner);
    leave(partner);
    leave(nest);
    dependences.contract(nest, partner);
    program.nests[nest] = std::move(*best);
    enter(nest);
    return true;
  }

  NestProgram &program;
  const Options &options;
  Dependences dependences;
  std::vector<int> writers;
  std::vector<std::set<int>> readers;
  std::map<int, std::set<int>> drawers; ///< The nests that draw from each random stream.
  std::vector<double> times;
  std::vector<std::optional<AttentionPart>> attentionParts;
  std::map<int, std::string> reasons;
};

} // namespace

void fuse(NestProgram &program, const Options &options) {
  splitConcatenations(program);
  Fuser(program, options).run();
  orderOverwrites(program);
}

} // namespace fusec
