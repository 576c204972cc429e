// Each nest joins the first suitable group after all those with whose accesses its own could meet.
#include "Group.h"

#include "Alike.h"
#include "Emit/RowPasses.h"

#include "fusec/Fusion/Hazards.h"

#include <algorithm>

namespace fusec {
namespace {

/// Every body adds to the code, and the largest decides the registers of all.
constexpr size_t mostBodies = 6;

enum class Kind : uint8_t { Alone, Pointwise, WholeReduction };

Kind kindOf(const Nest &nest) {
  if (std::ranges::none_of(nest.ops, &NestOp::combinedAxes))
    return Kind::Pointwise;
  if (nest.extents.size() != 1)
    return Kind::Alone;
  std::vector<int> phases = phasesOf(nest, nest.allAxes());
  for (size_t number = 0; number < nest.ops.size(); ++number) {
    const NestOp &op = nest.ops[number];
    if (op.as<nest::Sweep>() || phases[number] > (op.axes == 0 ? 1 : 0))
      return Kind::Alone;
  }
  for (const Sink &sink : nest.sinks)
    for (int input : inputsOf(sink))
      if (sink.axes != 0 && phases[input] > 0)
        return Kind::Alone;
  return Kind::WholeReduction;
}

struct Group {
  Kind kind = Kind::Alone;
  std::vector<int> nests;
  std::set<size_t> bodies;
};

class OffsetSet {
public:
  void add(const Expr &offset) {
    const Expr greatest = maximumOverIndices(offset);
    const bool rises = offsets.empty() || (ceiling && always(ge(greatest, *ceiling)));
    ceiling = rises ? std::optional(greatest) : std::nullopt;
    offsets.push_back(offset);
  }

  bool mayMeet(const Expr &offset) const {
    if (ceiling && always(gt(-maximumOverIndices(-offset), *ceiling)))
      return false;
    return std::ranges::any_of(offsets,
                               [&](const Expr &other) { return !areDisjoint(offset, other); });
  }

private:
  std::vector<Expr> offsets;
  /// None lies above it. This saves comparing each pair of a concatenation's pieces.
  std::optional<Expr> ceiling;
};

/// The accesses so far to one piece of memory.
class History {
public:
  void add(const Expr &offset, bool isStore, int group) {
    (isStore ? stores : loads)[group].add(offset);
  }

  /// The last group that must run before the access, if that is later than `group`.
  int lastConflict(const Expr &offset, bool isStore, int group) const {
    auto scan = [&](const ByGroup &accesses) {
      for (auto at = accesses.rbegin(); at != accesses.rend() && at->first > group; ++at)
        if (at->second.mayMeet(offset))
          group = at->first;
    };
    scan(stores);
    if (isStore)
      scan(loads);
    return group;
  }

private:
  using ByGroup = std::map<int, OffsetSet>;
  ByGroup loads, stores;
};

void forEachLoadAndStore(
    const Nest &nest,
    const std::function<void(int tensor, const Expr &offset, bool isStore)> &visit) {
  for (const NestOp &op : nest.ops)
    if (const auto *load = op.as<nest::Load>())
      visit(load->tensor, load->offset, false);
  for (const Sink &sink : nest.sinks)
    if (sink.isStore())
      visit(sink.tensor, sink.offset, true);
}

} // namespace

std::vector<std::vector<int>> groupIntoLaunches(std::span<const Nest> nests,
                                                const Buffers &buffers) {
  std::vector<Group> groups;
  std::vector<History> histories(buffers.tensors().size());
  for (int number = 0; number < static_cast<int>(nests.size()); ++number) {
    const Nest &nest = nests[number];
    int after = -1;
    forEachLoadAndStore(nest, [&](int tensor, const Expr &offset, bool isStore) {
      // Made early, a temporary would hold its memory for longer.
      const NestTensor &target = buffers.tensors()[tensor];
      if (isStore && offset.hasIndices() && target.role == NestTensor::Role::Temporary &&
          target.overwrites < 0)
        after = std::max(after, static_cast<int>(groups.size()) - 2);
      after = histories[buffers.ownerOf(tensor)].lastConflict(offset, isStore, after);
    });

    Kind kind = kindOf(nest);
    size_t body = likenessOf(nest);
    auto home = std::find_if(groups.begin() + (after + 1), groups.end(), [&](const Group &group) {
      return kind != Kind::Alone && group.kind == kind &&
             (group.bodies.contains(body) || group.bodies.size() < mostBodies);
    });
    if (home == groups.end())
      home = groups.insert(home, {kind});
    home->nests.push_back(number);
    home->bodies.insert(body);
    forEachLoadAndStore(nest, [&](int tensor, const Expr &offset, bool isStore) {
      histories[buffers.ownerOf(tensor)].add(offset, isStore,
                                             static_cast<int>(home - groups.begin()));
    });
  }
  std::vector<std::vector<int>> launches;
  for (Group &group : groups)
    launches.push_back(std::move(group.nests));
  return launches;
}

} // namespace fusec
