// The nests of a stretch all wait for its last, so none may have a reader or writer in between.
#include "Stretches.h"

#include "Matmul/Offer.h"
#include "Slabs.h"
#include "Templates/PartialSort.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace fusec {
namespace {

using Kind = Stretch::Kind;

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
      found.push_back(
          {{first, scores->second, weights->second}, Kind::Apart, {std::move(*attention)}});
  }
  return found;
}

/// The temporaries that only the members read.
std::set<int> ownTensors(const std::set<int> &members, std::span<const Nest> nests,
                         std::span<const int> readers, const std::vector<NestTensor> &tensors) {
  std::map<int, int> counts;
  for (int member : members)
    for (int tensor : tensorsRead(nests[member], tensors))
      ++counts[tensor];
  std::set<int> own;
  for (int member : members)
    for (const Sink &sink : nests[member].sinks)
      if (sink.isStore() && tensors[sink.tensor].role == NestTensor::Role::Temporary &&
          counts[sink.tensor] == readers[sink.tensor])
        own.insert(sink.tensor);
  return own;
}

std::vector<Attention> findGradients(const std::set<int> &loop, std::span<const Nest> nests,
                                     std::span<const int> readers, const Planner &planner) {
  const std::set<int> own = ownTensors(loop, nests, readers, planner.buffers.tensors());
  if (!planner.target.hasFragments() || !canRunTogether(loop, own, nests, planner.buffers))
    return {};
  std::vector<Nest> members;
  for (int member : loop)
    members.push_back(nests[member]);
  return asAttentionGradients(members, own, planner);
}

/// Pairs of a product and a sum of one of its factors.
std::vector<Stretch> findFactorSums(std::span<const Nest> nests, Planner &planner) {
  const std::vector<NestTensor> &tensors = planner.buffers.tensors();
  std::multimap<int, int> sumsByTensor;
  for (int number = 0; number < std::ssize(nests); ++number)
    if (nests[number].combinedAxes() != 0 && nests[number].extents.size() == 2)
      for (int tensor : tensorsRead(nests[number], tensors))
        sumsByTensor.emplace(tensor, number);
  std::vector<Stretch> found;
  for (int product = 0; product < std::ssize(nests); ++product) {
    if (!hasContraction(nests[product]))
      continue;
    for (int tensor : tensorsRead(nests[product], tensors))
      for (auto [sums, end] = sumsByTensor.equal_range(tensor); sums != end; ++sums)
        if (canSumFactor(nests[product], nests[sums->second], planner) &&
            canRunTogether({product, sums->second}, {}, nests, planner.buffers))
          found.push_back(
              {.nests = {std::min(product, sums->second), std::max(product, sums->second)},
               .kind = Kind::FactorSums});
  }
  return found;
}

} // namespace

std::vector<int> orderAroundGradients(std::span<const Nest> nests, const Planner &planner) {
  std::vector<int> order(nests.size());
  std::iota(order.begin(), order.end(), 0);
  for (const std::set<int> &loop : findLoops(nests, planner)) {
    auto isMember = [&](int nest) { return loop.contains(nest); };
    const auto first = std::ranges::find_if(order, isMember);
    const auto end = std::ranges::find_if(std::views::reverse(order), isMember).base();
    std::vector<int> members, delayed;
    auto follows = [&](const std::vector<int> &earlier, int nest) {
      return std::ranges::any_of(earlier, [&](int other) {
        return mustFollow(nests[other], nests[nest], {}, planner.buffers);
      });
    };
    bool isPossible = true;
    for (int nest : std::ranges::subrange(first, end)) {
      isPossible &= !isMember(nest) || !follows(delayed, nest);
      if (isMember(nest) || follows(members, nest) || follows(delayed, nest))
        (isMember(nest) ? members : delayed).push_back(nest);
    }
    if (isPossible)
      std::stable_partition(first, end,
                            [&](int nest) { return std::ranges::count(delayed, nest) == 0; });
  }
  return order;
}

std::vector<Stretch> divideIntoStretches(std::span<const Nest> nests, std::span<const int> readers,
                                         Planner &planner) {
  std::vector<Stretch> apart;
  std::map<int, size_t> homes;
  auto setApart = [&](Stretch stretch) {
    for (int nest : stretch.nests)
      homes[nest] = apart.size();
    apart.push_back(std::move(stretch));
  };
  for (const std::set<int> &loop : findLoops(nests, planner)) {
    Stretch stretch{
        {loop.begin(), loop.end()}, Kind::InSlabs, findGradients(loop, nests, readers, planner)};
    if (!stretch.attentions.empty() || isWorthLooping(loop, nests, planner))
      setApart(std::move(stretch));
  }
  if (planner.target.hasFragments()) {
    for (Stretch &stretch : findAttention(nests, readers, planner)) {
      auto taken = std::ranges::find_if(stretch.nests, [&](int n) { return homes.contains(n); });
      if (taken == stretch.nests.end())
        setApart(std::move(stretch));
      else if (Stretch &loop = apart[homes[*taken]]; loop.nests == stretch.nests)
        loop.attentions = std::move(stretch.attentions);
    }
  }
  for (Stretch &stretch : findFactorSums(nests, planner))
    if (std::ranges::none_of(stretch.nests, [&](int nest) { return homes.contains(nest); }))
      setApart(std::move(stretch));
  for (int number = 0; number < std::ssize(nests); ++number) {
    if (homes.contains(number) || !isPartialSort(nests[number]))
      continue;
    Stretch stretch{.nests = {number}, .kind = Kind::PartialSort};
    size_t count = countFollowers(nests[number], nests.subspan(number + 1), planner.buffers);
    while (stretch.nests.size() <= count && !homes.contains(stretch.nests.back() + 1))
      stretch.nests.push_back(stretch.nests.back() + 1);
    setApart(std::move(stretch));
  }
  for (int number = 1; number < std::ssize(nests); ++number)
    if (!homes.contains(number - 1) && !homes.contains(number) &&
        mayAddParts(nests[number - 1], nests[number], planner))
      setApart({{number - 1, number}, Kind::SplitProduct});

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
