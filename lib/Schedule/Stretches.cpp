// The nests of a stretch all wait for its last, so none may have a reader or writer in between.
#include "Stretches.h"

#include "Slabs.h"
#include "Templates/PartialSort.h"

#include <algorithm>

namespace fusec {
namespace {

/// Whether `second` touches memory that `first` writes or writes any that it reads, but for `own`.
bool mustFollow(const Nest &first, const Nest &second, const std::set<int> &own,
                const Buffers &buffers) {
  auto writesWhatIsTouched = [&](const Nest &writer, const Nest &other) {
    bool found = false;
    forEachAccess(other, [&](int tensor, const Expr &, const Expr &) {
      found |= !own.contains(tensor) && std::ranges::any_of(writer.sinks, [&](const Sink &sink) {
        return sink.isStore() && buffers.ownerOf(sink.tensor) == buffers.ownerOf(tensor);
      });
    });
    return found;
  };
  return writesWhatIsTouched(first, second) || writesWhatIsTouched(second, first);
}

/// Whether the members, which pass `own` to each other, can wait for the last and then take turns.
bool canRunTogether(const std::set<int> &members, const std::set<int> &own,
                    std::span<const Nest> nests, const Buffers &buffers) {
  for (int member : members) {
    for (const Sink &sink : nests[member].sinks)
      if (sink.isStore() && buffers.tensors()[sink.tensor].overwrites >= 0)
        return false;
    for (int later = member + 1; later <= *members.rbegin(); ++later)
      if (mustFollow(nests[member], nests[later], own, buffers))
        return false;
  }
  return true;
}

/// The sets of nests that tensors in slabs connect.
std::vector<std::set<int>> findLoops(std::span<const Nest> nests, const Planner &planner) {
  std::map<int, std::set<int>> users;
  for (int number = 0; number < std::ssize(nests); ++number)
    for (int tensor : slabTensorsOf(nests[number], planner.buffers))
      users[tensor].insert(number);

  std::vector<std::set<int>> loops;
  for (auto &[tensor, members] : users) {
    std::erase_if(loops, [&](const std::set<int> &loop) {
      bool meets = std::ranges::any_of(loop, [&](int nest) { return members.contains(nest); });
      if (meets)
        members.insert(loop.begin(), loop.end());
      return meets;
    });
    loops.push_back(members);
  }
  return loops;
}

bool isWorthLooping(const std::set<int> &loop, std::span<const Nest> nests,
                    const Planner &planner) {
  const Buffers &buffers = planner.buffers;
  std::set<int> slabs;
  for (int member : loop)
    slabs.merge(slabTensorsOf(nests[member], buffers));
  auto mayBeLarge = [&](int tensor) {
    return !always(le(buffers.span(tensor) * byteSize(buffers.tensors()[tensor].type),
                      planner.options.slabBytes));
  };
  return std::ranges::any_of(slabs, mayBeLarge) && canRunTogether(loop, slabs, nests, buffers);
}

std::vector<Stretch> findAttention(std::span<const Nest> nests, std::span<const int> readers,
                                   const Planner &planner) {
  const std::vector<NestTensor> &tensors = planner.buffers.tensors();
  std::map<int, int> soleReaders;
  for (int number = 0; number < std::ssize(nests); ++number)
    for (int tensor : tensorsRead(nests[number], tensors))
      if (tensors[tensor].role == NestTensor::Role::Temporary && readers[tensor] == 1)
        soleReaders[tensor] = number;

  std::vector<Stretch> found;
  for (int first = 0; first < std::ssize(nests); ++first) {
    auto scores = soleReaders.find(nests[first].sinks.at(0).tensor);
    if (scores == soleReaders.end())
      continue;
    const Nest &softmax = nests[scores->second];
    auto whole = std::ranges::find(softmax.sinks, softmax.allAxes(), &Sink::axes);
    auto weights =
        whole == softmax.sinks.end() ? soleReaders.end() : soleReaders.find(whole->tensor);
    if (weights == soleReaders.end())
      continue;
    std::optional<Attention> attention =
        asAttention(nests[first], softmax, nests[weights->second], planner);
    if (attention && canRunTogether({first, scores->second, weights->second},
                                    {scores->first, weights->first}, nests, planner.buffers))
      found.push_back({{first, scores->second, weights->second}, false, std::move(attention)});
  }
  return found;
}

} // namespace

std::vector<Stretch> divideIntoStretches(std::span<const Nest> nests, std::span<const int> readers,
                                         const Planner &planner) {
  std::vector<Stretch> apart;
  std::map<int, size_t> homes;
  auto setApart = [&](Stretch stretch) {
    for (int nest : stretch.nests)
      homes[nest] = apart.size();
    apart.push_back(std::move(stretch));
  };
  for (const std::set<int> &loop : findLoops(nests, planner))
    if (isWorthLooping(loop, nests, planner))
      setApart({{loop.begin(), loop.end()}, true});
  if (planner.target.hasFragments()) {
    for (Stretch &stretch : findAttention(nests, readers, planner)) {
      auto taken = std::ranges::find_if(stretch.nests, [&](int n) { return homes.contains(n); });
      if (taken == stretch.nests.end())
        setApart(std::move(stretch));
      else if (Stretch &loop = apart[homes[*taken]]; loop.nests == stretch.nests)
        loop.attention = std::move(stretch.attention);
    }
  }
  for (int number = 0; number < std::ssize(nests); ++number) {
    if (homes.contains(number) || !isPartialSort(nests[number]))
      continue;
    Stretch stretch{.nests = {number}, .followsPartialSort = true};
    size_t count = countFollowers(nests[number], nests.subspan(number + 1), planner.buffers);
    while (stretch.nests.size() <= count && !homes.contains(stretch.nests.back() + 1))
      stretch.nests.push_back(stretch.nests.back() + 1);
    setApart(std::move(stretch));
  }

  std::vector<Stretch> stretches;
  for (int number = 0; number < std::ssize(nests); ++number) {
    auto home = homes.find(number);
    if (home == homes.end()) {
      if (stretches.empty() || homes.contains(stretches.back().nests[0]))
        stretches.emplace_back();
      stretches.back().nests.push_back(number);
    } else if (number == apart[home->second].nests.back()) {
      stretches.push_back(std::move(apart[home->second]));
    }
  }
  return stretches;
}

} // namespace fusec
