// Elements whose offsets differ by a constant are neighbours, whatever made them so.
#include "Vectorize.h"

#include <algorithm>

namespace fusec {
namespace {

/// Elements of one tensor and mask, by the constant terms of their offsets.
struct Run {
  Element base;
  std::map<int64_t, std::vector<size_t>> members;
};

std::vector<Run> findRuns(std::span<const Element> elements) {
  std::vector<Run> runs;
  std::map<std::tuple<int, Reg, Expr>, size_t> numbers;
  for (size_t position = 0; position < elements.size(); ++position) {
    Element base = elements[position];
    base.offset = base.offset.withConstantTerm(0);
    size_t number =
        numbers.emplace(std::tuple(base.tensor, base.mask, base.offset), runs.size()).first->second;
    if (number == runs.size())
      runs.push_back({base, {}});
    runs[number].members[elements[position].offset.constantTerm()].push_back(position);
  }
  return runs;
}

/// The conditions on sizes under which `base` is a multiple of `count`, if there are any.
std::optional<std::vector<Expr>> conditionsForMultiple(const Expr &base, int count,
                                                       bool mayRequire) {
  std::vector<Expr> conditions;
  if (base.knownDivisor() % count == 0)
    return conditions;
  if (!mayRequire)
    return std::nullopt;
  for (const auto &[indices, stride] : stridesByIndices(base)) {
    if (atHints(stride) % count != 0)
      return std::nullopt;
    conditions.push_back(eq(mod(stride, count), 0));
  }
  return conditions;
}

bool covers(const Run &run, int64_t start, int count, bool allowsHoles) {
  auto wanted =
      std::distance(run.members.lower_bound(start), run.members.lower_bound(start + count));
  return wanted == count || (allowsHoles && 2 * wanted >= count && wanted > 1 &&
                             start + count - 1 <= run.members.rbegin()->first);
}

int widestAt(KernelBuilder &b, const Run &run, int64_t start, const VectorRules &rules) {
  for (int count = rules.maxBytes / byteSize(run.base.type); count > 1; count /= 2) {
    if (start % count != 0 || !covers(run, start, count, rules.allowsHoles))
      continue;
    if (auto conditions = conditionsForMultiple(run.base.offset, count, rules.mayRequire)) {
      for (const Expr &condition : *conditions)
        b.require(condition);
      return count;
    }
  }
  return 1;
}

/// Of the unaligned loads that would take the place of single elements; 1 if there is none.
int widestUnalignedAt(const Run &run, int64_t start, const VectorRules &rules) {
  int size = byteSize(run.base.type);
  for (int count = rules.maxBytes / size; count > 2 && run.base.hasMargin; count /= 2)
    if (covers(run, start, count, false))
      return count;
  return 1;
}

} // namespace

std::vector<Chunk> vectorize(KernelBuilder &b, std::span<const Element> elements,
                             VectorRules rules) {
  std::vector<Chunk> chunks;
  for (const Run &run : findRuns(elements)) {
    for (auto member = run.members.begin(); member != run.members.end();) {
      int64_t start = member->first;
      Chunk chunk{run.base, {}};
      chunk.first.offset = run.base.offset + start;
      int aligned = widestAt(b, run, start, rules);
      int unaligned = run.base.offset == 0 ? 1 : widestUnalignedAt(run, start, rules);
      chunk.isUnaligned = unaligned > 2 * aligned;
      chunk.lanes.resize(chunk.isUnaligned ? unaligned : aligned);
      for (; member != run.members.end() && member->first < start + chunk.count(); ++member)
        chunk.lanes[member->first - start] = member->second;
      chunks.push_back(std::move(chunk));
    }
  }
  std::ranges::sort(chunks, {}, [](const Chunk &chunk) { return chunk.lanes[0][0]; });
  return chunks;
}

} // namespace fusec
