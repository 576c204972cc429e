// Nests with sorts: one kernel where a block holds a row, else cut around a merge sort.
#include "Templates.h"

#include "../Emit/Sorting.h"
#include "MergeSort.h"
#include "PartialSort.h"

#include "fusec/Fusion/NestBuilder.h"

#include <algorithm>
#include <bit>

namespace fusec {
namespace {

constexpr int leastBlockThreads = 128;

/// What one block can take on.
struct Capacity {
  int pointsPerThread = 0;
  int threads = 0;
};

Capacity capacityFor(const NestLayout &layout, const Target &target) {
  constexpr int reservedBytes = 16 * 1024; // For the nest's reductions and scans.
  constexpr int mostThreads = 512;
  int points = std::min(2 * layout.pointBudget(), 16);
  int bytesPerThread = 0;
  for (int sort : layout.form.sorts)
    bytesPerThread +=
        (points + 1) * ItemFormat(layout.nest.type(layout.nest.ops[sort].operands[0])).bytes();
  unsigned fitting = (target.sharedBytesPerBlock() - reservedBytes) / bytesPerThread;
  return {points, std::min(static_cast<int>(std::bit_floor(fitting)), mostThreads)};
}

/// The longest rows that variants are made for. Each is costly to compile, so they are few.
std::vector<int64_t> lengthLimits(const Expr &length, int64_t most) {
  Interval range = length.range();
  int64_t usual = powerOfTwoAtLeast(atHints(length));
  std::vector<int64_t> limits;
  for (int64_t limit : {128, 1024, 4096})
    if (limit > 2 * usual || 2 * limit < usual || usual > most)
      limits.push_back(std::min({limit, most, range.max}));
  if (usual <= most)
    limits.push_back(std::min(usual, range.max));
  std::erase_if(limits, [&](int64_t limit) { return limit < range.min; });
  std::ranges::sort(limits);
  limits.erase(std::unique(limits.begin(), limits.end()), limits.end());
  return limits;
}

/// For rows of up to `longest` points, as far as a block holds them.
std::vector<Candidate> blockSorts(const NestLayout &layout, const Target &target, int longest) {
  constexpr int threadsForOneLine = 8;
  constexpr int leastColumns = 4;
  Capacity capacity = capacityFor(layout, target);
  if (capacity.threads < leastBlockThreads)
    return {};
  bool sortsColumns = layout.contiguous >= 0 && has(layout.form.outer, layout.contiguous);
  Expr length = layout.spread(layout.form.inner);
  int most = capacity.threads * capacity.pointsPerThread / (sortsColumns ? leastColumns : 1);

  std::vector<Candidate> candidates;
  for (int64_t limit : lengthLimits(length, std::min(most, longest))) {
    int threads = powerOfTwoAtLeast(divideUp(limit, capacity.pointsPerThread));
    int blockThreads = std::clamp(threads * (sortsColumns ? threadsForOneLine : 1),
                                  leastBlockThreads, capacity.threads);
    // Vectors matter only where a row has too few threads to coalesce its accesses.
    std::vector<Vectors> forms;
    if (!sortsColumns && threads < threadsForOneLine && length.isConstant())
      forms = layout.vectors(layout.form.inner, false);
    std::erase_if(forms, [](const Vectors &vectors) { return vectors.lanes == 1; });
    forms.push_back(layout.fallback());
    for (const Vectors &vectors : forms) {
      Tiling tiling = vectors.tiling();
      int repeats = std::max(divideUp(limit, int64_t{threads} * vectors.lanes), 1);
      tiling.dims = {{layout.ordered(layout.form.inner), vectors.lanes, threads, repeats, 1},
                     {layout.ordered(layout.form.outer), 1, blockThreads / threads}};
      if (sortsColumns)
        std::swap(tiling.dims[0], tiling.dims[1]);
      tiling.maxSharedBytes = target.sharedBytesPerBlock();
      candidates.push_back({fmt::format("up to {} sorted in a block, {}", limit, vectors.label),
                            vectors.nest,
                            tiling,
                            {le(length, limit), vectors.required}});
    }
  }
  return candidates;
}

/// One row is all that a thread has the registers for.
NestLayout withOneRowToAThread(NestLayout layout) {
  layout.unrolled = 0;
  layout.contiguous = contiguousAxis(layout.major, layout.nest.allAxes());
  return layout;
}

Nest storingKeys(const Nest &nest, int sort, int keys, const Expr &place) {
  NestBuilder builder(nest.extents);
  NestCopier copy(nest, builder, axisIndices(nest.extents));
  copy.copyOps();
  builder.addSink({.value = copy(nest.ops[sort].operands[0]),
                   .axes = nest.allAxes(),
                   .tensor = keys,
                   .offset = place});
  return std::move(builder).finish();
}

Nest loadingPositions(const Nest &nest, int sort, int positions, DType type, const Expr &place) {
  NestBuilder builder(nest.extents);
  NestCopier(nest, builder, axisIndices(nest.extents))
      .copyAll([&](int number, const NestOp &) -> std::vector<Value> {
        if (number != sort)
          return {};
        Value low =
            builder.compute(ScalarOp::Convert, DType::I32, {builder.load(positions, type, place)});
        return {builder.compute(ScalarOp::Convert, DType::I64, {low})};
      });
  return std::move(builder).finish();
}

/// Every sink stays in the last nest, so nothing is overwritten that is still to be read.
Steps planAroundFirstSort(const NestLayout &layout, Planner &planner) {
  const Nest &nest = layout.nest;
  int sort = layout.form.sorts[0];
  Expr rows = nest.size(layout.form.outer);
  Expr length = nest.size(layout.form.inner);
  Expr row = 0;
  for (int axis : layout.ordered(layout.form.outer))
    row = row * nest.extents[axis] + Expr::index(axisFamily, axis, nest.extents[axis]);
  Expr place = row * length + nest.ops[sort].as<nest::Sweep>()->position;

  int keys =
      planner.buffers.addTemporary("keys", nest.type(nest.ops[sort].operands[0]), rows * length);
  Steps steps = planner.plan(storingKeys(nest, sort, keys, place));
  MergeSort sorted = planMergeSort(keys, rows, length, planner);
  std::ranges::move(sorted.steps, std::back_inserter(steps));
  DType type = planner.buffers.tensors()[sorted.positions].type;
  std::ranges::move(planner.plan(loadingPositions(nest, sort, sorted.positions, type, place)),
                    std::back_inserter(steps));
  return steps;
}

} // namespace

void offerPartialSorts(const Nest &sort, std::span<const Nest> followers, Offers &offers) {
  constexpr int longestSortedWhole = 1024;
  Planner &planner = offers.planner;
  const NestLayout layout = withOneRowToAThread({sort, planner.buffers.tensors()});
  for (const Candidate &candidate : blockSorts(layout, planner.target, longestSortedWhole)) {
    offers.add(candidate.label, candidate.required, 1, [&] {
      Steps steps{Choice{{planner.compile(candidate)}}};
      for (const Nest &follower : followers)
        std::ranges::move(planner.plan(follower), std::back_inserter(steps));
      return steps;
    });
  }
  offers.add("partial sort", {}, 1, [&] { return planPartialSort(sort, followers, planner); });
}

void offerSorts(const NestLayout &given, Offers &offers) {
  if (isPartialSort(given.nest))
    return offerPartialSorts(given.nest, {}, offers);
  const NestLayout layout = withOneRowToAThread(given);
  for (const Candidate &candidate :
       blockSorts(layout, offers.planner.target, std::numeric_limits<int>::max()))
    offers.add(candidate);
  offers.add("merge sort", {}, 1, [&] { return planAroundFirstSort(layout, offers.planner); });
}

} // namespace fusec
