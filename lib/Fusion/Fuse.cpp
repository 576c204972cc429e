// Greedy grouping: each nest in turn joins the earlier one that saves the most time.
#include "fusec/Fusion/Passes.h"

#include "Dependences.h"
#include "InPlace.h"
#include "Merge.h"

#include "fusec/Fusion/Form.h"
#include "fusec/Fusion/Product.h"

#include <algorithm>

namespace fusec {
namespace {

// Past these a kernel compiles slowly and runs out of registers.
constexpr size_t maxFusedOps = 768;
constexpr size_t maxFusedTensors = 48;
/// Keeps the search linear when very many nests read one tensor.
constexpr int nearestSiblings = 4;

std::set<int> streamsOf(const Nest &nest) {
  std::set<int> streams;
  for (const NestOp &op : nest.ops)
    if (const auto *random = op.as<nest::Random>())
      streams.insert(random->stream);
  return streams;
}

class Fuser {
public:
  explicit Fuser(NestProgram &program)
      : program(program), dependences(program.nests.size()), writers(program.tensors.size(), -1),
        readers(program.tensors.size()), times(program.nests.size()) {
    for (int nest = 0; nest < nestCount(); ++nest)
      enter(nest);
  }

  void run() {
    // Producers first: a sibling taken early could stand in the way of a larger saving.
    for (bool withSiblings : {false, true}) {
      for (int nest = 0; nest < nestCount(); ++nest) {
        link(nest);
        while (isLive(nest) && mergeBest(nest, withSiblings)) {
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

  std::set<int> candidates(int nest, bool withSiblings) const {
    std::set<int> found = dependences.predecessors(nest);
    if (!withSiblings || touchesSlabs(nest))
      return found;
    auto addNearest = [&](const std::set<int> &siblings) {
      auto sibling = siblings.find(nest);
      for (int count = 0; count < nearestSiblings && sibling != siblings.begin(); ++count)
        if (!touchesSlabs(*--sibling))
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
      return "a loop starts or ends between them";
    if (a.ops.size() + b.ops.size() > maxFusedOps)
      return "one kernel would be too large";
    if (libraryShape(b))
      return "cuBLASLt reads its operands from memory";
    auto merged = merge(a, b, program.tensors, [&](int tensor) {
      return program.tensors[tensor].role != NestTensor::Role::Temporary ||
             readers[tensor].size() > readers[tensor].count(second);
    });
    if (const auto *nest = std::get_if<Nest>(&merged);
        nest && tensorsRead(*nest, program.tensors).size() + nest->sinks.size() > maxFusedTensors)
      return "one kernel would touch too many tensors";
    if (const auto *nest = std::get_if<Nest>(&merged);
        nest && libraryShape(*nest) != libraryShape(a))
      return "cuBLASLt can only add a bias and round";
    return merged;
  }

  /// The rows and columns of a nest that can be a library call, in either order.
  std::optional<std::set<Expr>> libraryShape(const Nest &nest) const {
    std::optional<NestProduct> product = asProduct(nest, program.tensors);
    if (!product)
      return std::nullopt;
    return std::set{nest.size(toSet(product->rows)), nest.size(toSet(product->columns))};
  }

  bool mergeBest(int nest, bool withSiblings) {
    std::optional<Nest> best;
    int partner = -1;
    double bestGain = 0;
    for (int other : candidates(nest, withSiblings)) {
      auto merged = tryMerge(other, nest);
      if (auto *result = std::get_if<Nest>(&merged)) {
        double gain = times[other] + times[nest] - costOf(*result, program.tensors).microseconds();
        if (libraryShape(*result)) // The call takes no longer for what it absorbs.
          gain = std::numeric_limits<double>::max();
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
    leave(partner);
    leave(nest);
    dependences.contract(nest, partner);
    program.nests[nest] = std::move(*best);
    enter(nest);
    return true;
  }

  NestProgram &program;
  Dependences dependences;
  std::vector<int> writers;
  std::vector<std::set<int>> readers;
  std::map<int, std::set<int>> drawers; ///< The nests that draw from each random stream.
  std::vector<double> times;
  std::map<int, std::string> reasons;
};

} // namespace

void fuse(NestProgram &program) {
  Fuser(program).run();
  orderOverwrites(program);
}

} // namespace fusec
