// Pointwise nests: one flat dimension of vectors, or two where a thread or a block transposes.
#include "Templates.h"

#include "../Emit/Staging.h"
#include "../Rewrite/Rewrite.h"

#include "fusec/Fusion/Axes.h"
#include "fusec/Fusion/Strided.h"

#include <algorithm>

namespace fusec {
namespace {

Tiling flatTiling(const NestLayout &layout, const Vectors &vectors, bool reversed) {
  constexpr int bytesInFlight = 16;
  constexpr int64_t vectorsThatFillTheGpu = typicalMultiprocessors * 2048;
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
  // Each loaded element takes a register once it is widened, as all of a pool's are.
  constexpr int mostLoadedElements = 112;
  const auto loads = std::ranges::count_if(layout.nest.ops, [&](const NestOp &op) {
    return op.as<nest::Load>() && op.axes == layout.nest.allAxes();
  });
  while (lanes > 2 && lanes * loads > mostLoadedElements)
    lanes /= 2;
  // A few threads with long code take longer than twice as many with half of it.
  constexpr int64_t warpForEachSm = typicalMultiprocessors * warpSize;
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

/// For a dense store whose innermost axes are short, as when planes are interleaved. A thread has
/// all their points, and its neighbours follow along the loads. The block then stores whole
/// vectors.
std::optional<Tiling> interleavingInSharedMemory(const NestLayout &layout) {
  constexpr int leastPoints = 8;
  const Nest &nest = layout.nest;
  const auto store = std::ranges::find_if(layout.major, &Access::isStore);
  const auto load = std::ranges::find(layout.major, false, &Access::isStore);
  if (store == layout.major.end() || load == layout.major.end() || layout.unrolled != 0)
    return std::nullopt;
  AxisRun rows = byStride(nest.allAxes(), linearStrides(store->offset, nest.extents.size()));
  const auto end = std::ranges::find(rows, load->finestAxis(nest.allAxes()));
  if (end == rows.end())
    return std::nullopt;
  const AxisRun inner(end + 1, rows.end());
  rows.erase(end + 1, rows.end());
  const int64_t points = nest.size(toSet(inner)).constant().value_or(0);
  if (points < 2 || points > layout.pointBudget() || points >= warpSize ||
      points * byteSize(store->type) % 16 == 0)
    return std::nullopt;
  Tiling tiling{.dims = {{inner, 1, 1, static_cast<int>(points)},
                         {rows, 1, pointwiseThreads, divideUp(leastPoints, points)}},
                .isStaged = true,
                .keepsRowOrder = true,
                .mayRequireStrides = false};
  auto stages = [&](const auto &access) { return isStaged(nest, tiling, access); };
  return std::ranges::any_of(nest.sinks, stages) && std::ranges::none_of(nest.ops, stages)
             ? std::optional(tiling)
             : std::nullopt;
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
  int along = layout.contiguous;
  int across = layout.crosswise;
  // All of a thread's loads are in flight at once, and must not spill.
  constexpr int mostLoadedBytes = 640;
  int loadedBytes = 0;
  for (const NestOp &op : layout.nest.ops)
    if (op.as<nest::Load>() && includes(op.axes, only(along) | only(across)))
      loadedBytes += byteSize(op.types[0]) * layout.unrolledPoints(op.axes);
  int mostLanes = 8;
  while (mostLanes > 2 && mostLanes * mostLanes * loadedBytes > mostLoadedBytes)
    mostLanes /= 2;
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
    if (auto tiling = purpose.isPacked ? std::nullopt : interleavingInSharedMemory(layout))
      return {{"interleaving in shared memory", layout.nest, *tiling},
              transposingCandidate(layout, layout.fallback(), false)};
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
