// Pointwise nests: one flat dimension of vectors, or two where a thread or a block transposes.
#include "Templates.h"

#include "../Rewrite/Rewrite.h"

#include "fusec/Fusion/Axes.h"

#include <algorithm>

namespace fusec {
namespace {

Tiling flatTiling(const NestLayout &layout, const Vectors &vectors, bool reversed) {
  constexpr int bytesInFlight = 16;
  constexpr int64_t vectorsThatFillTheGpu = 132 * 2048;
  AxisSet all = layout.nest.allAxes();
  int points = vectors.lanes * layout.unrolledPoints(all);
  int wanted = vectors.lanes == 1
                   ? 4
                   : divideUp(bytesInFlight, std::max(layout.loadedBytesPerPoint, 1) * points);
  // Loads of statistics lengthen each thread's wait, and wide elements leave it little else to do.
  if (reversed || (vectors.lanes <= 4 && layout.loadedBytesPerPoint * points == bytesInFlight))
    wanted = std::max(wanted, 2);
  int repeats = std::clamp(wanted, 1, std::max(layout.pointBudget() / points, 1));
  if (atHints(layout.spread(all)) / vectors.lanes < vectorsThatFillTheGpu && !vectors.isFallback)
    repeats = 1;

  Tiling tiling = vectors.tiling();
  tiling.dims = {{layout.ordered(all), vectors.lanes, pointwiseThreads, repeats}};
  if (!exactDiv(vectors.nest.size(all & ~layout.unrolled), vectors.lanes))
    tiling.dims[0].peelTo = 0;
  layout.addUnrolled(tiling);
  return tiling;
}

/// Vectors may run across the ends of rows, so only the last few points need care.
std::vector<Vectors> flatVectors(const NestLayout &layout) {
  std::vector<int> axes = layout.ordered(layout.nest.allAxes());
  int lanes = layout.lanesAlong(layout.contiguous);
  // A few threads with long code take longer than twice as many with half of it.
  constexpr int64_t warpForEachSm = int64_t{132} * warpSize;
  if (lanes > 2 && lanes * layout.unrolledPoints(layout.unrolled) > 8 &&
      atHints(layout.spread(layout.nest.allAxes())) / lanes < warpForEachSm)
    lanes /= 2;
  Vectors across{fmt::format("vectors of {}", lanes), layout.nest, lanes};
  across.isAligned = true;
  if (axes.size() < 2 || lanes == 1 || layout.nest.extents[axes.back()].isConstant())
    return {across};
  std::vector<Vectors> forms = layout.vectors(layout.nest.allAxes(), false);
  if (!forms.back().isAligned) {
    across.label += " across rows";
    across.isAligned = false;
    forms.back() = across;
  }
  return forms;
}

/// Without vectors, a warp that transposed in registers would store a few bytes to each line.
std::optional<Tiling> transposingInSharedMemory(const NestLayout &layout, const Vectors &vectors) {
  constexpr int width = 4 * warpSize, height = warpSize, down = pointwiseThreads / warpSize;
  constexpr int mostBytesPerPoint = 8;
  const Nest &nest = vectors.nest;
  const int along = layout.contiguous, across = layout.crosswise;
  if (layout.unrolled != 0 || layout.pointBudget() < width * height / pointwiseThreads ||
      atHints(min(nest.extents[along], nest.extents[across])) < warpSize)
    return std::nullopt;

  Tiling tiling = vectors.tiling();
  tiling.dims = {{{along}, 1, warpSize, width / warpSize},
                 {layout.ordered(nest.allAxes() & ~only(along)), 1, down, height / down}};
  for (int number = 0; number < static_cast<int>(nest.ops.size()); ++number) {
    const NestOp &op = nest.ops[number];
    const auto *load = op.as<nest::Load>();
    if (load && inputsOf(op).empty() && has(op.axes, along) &&
        linearStrides(load->offset, nest.extents.size())[across] == 1)
      tiling.transposed.push_back(number);
  }
  const int bytes = bytesPerPoint(nest, tiling.transposed);
  return bytes > 0 && bytes <= mostBytesPerPoint ? std::optional(tiling) : std::nullopt;
}

Candidate transposingCandidate(const NestLayout &layout, Vectors vectors, bool isPacked) {
  const Vectors given = vectors;
  Tiling tiling = transposingTiling(layout, vectors);
  if (tiling.dims[0].lanes == 1 && !isPacked)
    if (std::optional<Tiling> shared = transposingInSharedMemory(layout, given))
      return {"transposing in shared memory, " + given.label, given.nest, *shared};
  return {"transposing, " + vectors.label, vectors.nest, tiling, {vectors.required}};
}

} // namespace

Tiling transposingTiling(const NestLayout &layout, Vectors &vectors) {
  constexpr int mostLanes = 8;
  int along = layout.contiguous;
  int across = layout.crosswise;
  auto lanesFor = [&](int axis) {
    int lanes = vectors.isAligned ? std::min(layout.lanesAlong(axis), mostLanes) : 1;
    while (never(eq(mod(layout.nest.extents[axis], lanes), 0)))
      lanes /= 2;
    vectors.required = vectors.required && eq(mod(layout.nest.extents[axis], lanes), 0);
    vectors.nest = assumingMultiple(vectors.nest, axis, lanes);
    return lanes;
  };
  int alongLanes = lanesFor(along);
  int acrossLanes = lanesFor(across);
  vectors.label += fmt::format(" tiles of {} by {}", alongLanes, acrossLanes);

  // A warp's stores must fill sectors along both axes. Loads have the cache to gather them.
  bool storesAcross = std::ranges::any_of(layout.major, [&](const Access &access) {
    return access.isStore && access.finestAxis(~layout.unrolled) == across;
  });
  int alongThreads =
      std::min(storesAcross || acrossLanes == 1 ? 8 : 16,
               powerOfTwoAtLeast(ceilDiv(layout.nest.extents[along], alongLanes).range().max));
  Tiling tiling = vectors.tiling();
  tiling.dims = {{{along}, alongLanes, alongThreads, alongLanes == 1 ? 4 : 1},
                 {layout.ordered(layout.nest.allAxes() & ~only(along)), acrossLanes,
                  pointwiseThreads / alongThreads, acrossLanes == 1 ? 2 : 1}};
  tiling.fetchesLines = true;
  layout.addUnrolled(tiling);
  return tiling;
}

std::vector<Candidate> pointwiseCandidates(const NestLayout &layout, Purpose purpose) {
  if (layout.crosswise >= 0) {
    const Vectors aligned{.label = "aligned", .nest = layout.nest, .isAligned = true};
    return {transposingCandidate(layout, aligned, purpose.isPacked),
            transposingCandidate(layout, layout.fallback(), purpose.isPacked)};
  }
  std::vector<Vectors> forms = flatVectors(layout);
  forms.push_back(layout.fallback());
  std::vector<Candidate> candidates;
  candidates.reserve(forms.size());
  for (const Vectors &vectors : forms)
    candidates.push_back({"pointwise, " + vectors.label,
                          vectors.nest,
                          flatTiling(layout, vectors, purpose.reversed),
                          {vectors.required}});
  return candidates;
}

} // namespace fusec
